"""Keeps rivals in one model, where their names' first words would each pass for an op."""

import re
from collections.abc import Sequence
from itertools import islice

# Such a word says who wrote a kernel, or how.
_NO_OP = re.compile(
    r"generic|asm|ck|cktile|triton|tl|hip|cuda|cutlass|torch|aiter|vllm|gluon|flydsl|rocm|my|kernel"
    r"|naive|ref|reference|baseline|default|tiled|fast|opt|optimi[sz]ed|tuned|custom|new|old"
)
_OP = re.compile(
    r"batched|grouped|sparse|gem[mv]|matmul|conv|f?moe|attn|attention|fmha|softmax|\w*norm|reduce"
    r"|\w*pool\w*|rope|embedding|topk|[a-z]*[ei]lu|quant|transpose|scan|sort"
)
_SAME_OP = {"matmul": "gemm", "fmoe": "moe", "attn": "attention", "fmha": "attention"}


def shared_op(names: Sequence[str], guesses: Sequence[str], by_columns: str | None) -> str | None:
    """Gives the one op of kernels that were timed on the same problems, or None if they may differ.

    `guesses` has each name's guessed op, and `by_columns` is the op whose fields the table has.
    """
    words = [re.findall("[a-z]+", name.lower()) for name in names]
    said = set()
    for own, guess in zip(words, guesses, strict=True):
        said |= set(islice(filter(_OP.fullmatch, own), 1)) if _NO_OP.fullmatch(guess) else {guess}
    said = {_SAME_OP.get(word, word) for word in said}
    if len({word for word in said if _OP.fullmatch(word)}) > 1:
        return None
    if by_columns or len(said) <= 1:
        return by_columns or min(said, default="generic")
    in_all = (word for word in words[0] if all(word in own for own in words))
    return next((word for word in in_all if word in said or _OP.fullmatch(word)), None)
