"""What C++ accepts as a name."""

import re

from kernel_pipeline.runtime.errors import WrongCall

RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq errno linux unix i386 stdin stdout stderr std
    unknown math_errhandling""".split()  # noqa: SIM905
)


def is_namespace(namespace: str) -> bool:
    return all(
        re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", part) and part not in RESERVED
        for part in namespace.split("::")
    )


def check_namespace(namespace: str) -> None:
    if not is_namespace(namespace):
        raise WrongCall(f"--namespace: {namespace!r} cannot name a C++ namespace")


def identifier(text: str) -> str:
    """Turns any text, such as a model key, into a name that C++ and Python accept."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return word if word[:1].isalpha() else f"set_{word}"
