"""`exec` with PyTorch on a real GPU. As a program, this file runs one case: `test_on_gpu.py CASE`."""

import subprocess
import sys

import pytest

pytest.importorskip("torch", reason="it needs PyTorch and a GPU")
pytest.importorskip("triton", reason="Triton comes with the gpu extra")
import torch
import triton
import triton.language as tl

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is attached"),
]


@triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 256, 2048)], ["n"])
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, 2 * tl.load(x + places, places < n), places < n)


def doubled(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
    return out


def compiled(x):
    return torch.compile(lambda x: doubled(x), fullgraph=True)(x)


def in_a_custom_op(x):
    op = torch.library.custom_op("tests::doubled", doubled, mutates_args=())
    op.register_fake(lambda x: torch.empty_like(x))
    return torch.compile(lambda x: op(x), fullgraph=True)(x)


def captured(x):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = doubled(x)
    graph.replay()
    assert not double.cache
    doubled(x)
    assert double.best_config.kwargs["BLOCK"] > 32
    return out


@pytest.mark.parametrize(
    ("case", "said", "not_said"),
    [
        ("compiled", ["torch.compile tuned double by itself"], "1 timed"),
        ("in_a_custom_op", ["1 timed (3 configurations)"], "torch.compile"),
        ("captured", ["during graph capture", "1 timed", "1 not timed"], "torch.compile"),
    ],
)
def test_the_result_is_right_and_the_process_says_how_it_was_tuned(tmp_path, case, said, not_said):
    command = ["exec", "--workspace", tmp_path, "--", sys.executable, __file__, case]
    result = subprocess.run(
        [sys.executable, "-m", "kernel_pipeline", *command], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert [result.stderr.count(words) for words in said] == [1] * len(said), result.stderr
    assert not_said not in result.stderr


if __name__ == "__main__":
    values = torch.randn(2**24, device="cuda")
    assert torch.equal(globals()[sys.argv[1]](values), 2 * values)
