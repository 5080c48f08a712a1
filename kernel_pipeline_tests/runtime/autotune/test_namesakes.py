"""Kernels under `autotune` that have one function name, and kernels that are edited or moved."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("triton", reason="Triton comes with the gpu extra")
import triton

from kernel_pipeline import Selector, autotune
from kernel_pipeline.runtime.code_hash import kernel_hash
from kernel_pipeline_tests.runtime.autotune.helpers import (
    defined,
    drops,
    edited,
    forget_winners,
    timings_spent,
)
from kernel_pipeline_tests.runtime.autotune.kernels import CONFIGS, KEY, count
from kernel_pipeline_tests.stand_ins.triton_driver import Tensor
from kernel_pipeline_tests.support import catch_up

pytestmark = pytest.mark.filterwarnings("ignore:.*(has no model|is outdated)")
IMPORTS = "import triton\nimport triton.language as tl\n"
PLAIN = f"""{IMPORTS}
@triton.jit
def kernel(out, rows, cols, BLOCK: tl.constexpr):
    tl.store(out, rows + cols)
"""
OTHER = PLAIN.replace("+", "*")
FACTORIES = f"""{IMPORTS}
def one(adds=True):
    if adds:
        @triton.jit
        def kernel(out, rows, cols, BLOCK: tl.constexpr):
            tl.store(out, rows + cols)
    else:
        @triton.jit
        def kernel(out, rows, cols, BLOCK: tl.constexpr):
            tl.store(out, rows - cols)
    return kernel

def twin():
    @triton.jit
    def kernel(out, rows, cols, BLOCK: tl.constexpr):
        tl.store(out, rows + cols)
    return kernel

def closing(value):
    @triton.jit
    def kernel(out, rows, cols, BLOCK: tl.constexpr):
        tl.store(out, value)
    return kernel

def defaulting(value):
    @triton.jit
    def kernel(out, rows, cols, BLOCK: tl.constexpr, MODE: tl.constexpr = value):
        tl.store(out, MODE)
    return kernel

def guessing(value):
    return triton.heuristics({{"MODE": lambda _: value}})(defaulting(0))
"""


def tune(gpu, kernel, key, **options):
    gpu.skip_compiler(kernel)
    autotune(CONFIGS, key, model=False, **options)(kernel)[(1,)](Tensor(), 9, 9)


@pytest.fixture
def name_of(gpu, workspace):
    """Returns the name under which a new process saves a kernel's timings."""

    def name_of(kernel, key=KEY, **options):
        before = set(drops(workspace))
        tune(gpu, kernel, key, **options)
        (drop,) = set(drops(workspace)) - before
        return drop.parent.name

    return name_of


def namesakes(folder):
    factories = defined(folder / "factories.py", FACTORIES)
    tl = triton.language
    helpers = [factories["closing"](tl.constexpr(n)) for n in (3, 4)]
    values = [tl.constexpr(1), tl.constexpr(2), tl.float16, tl.float32, *helpers]
    kernels = [
        defined(folder / "a.py", PLAIN)["kernel"],
        defined(folder / "b.py", OTHER)["kernel"],
        defined(folder / "same_as_a.py", PLAIN)["kernel"],
        defined(folder / "x" / "main.py", PLAIN, "__main__")["kernel"],
        defined(folder / "y" / "main.py", OTHER, "__main__")["kernel"],
        factories["one"](),
        factories["one"](adds=False),
        factories["twin"](),
        *map(factories["closing"], values),
        *(factories[factory](value) for factory in ("defaulting", "guessing") for value in (1, 2)),
    ]
    return [*((kernel, KEY) for kernel in kernels), (factories["one"](), KEY[:1])]


def test_each_namesake_has_its_own_name_in_any_order_and_after_a_move(name_of, tmp_path):
    names = [name_of(*namesake) for namesake in namesakes(tmp_path / "checkout")]
    assert (names[0], len(set(names))) == ("kernel", len(names))
    assert [name_of(*namesake) for namesake in namesakes(tmp_path / "checkout")[::-1]] == names[
        ::-1
    ]
    assert [name_of(*namesake) for namesake in namesakes(tmp_path / "copy")[::-1]] == names[::-1]
    shutil.rmtree(tmp_path / "checkout")
    shutil.rmtree(tmp_path / "copy")
    assert [name_of(*namesake) for namesake in namesakes(tmp_path / "moved")[::-1]] == names[::-1]


def test_namesakes_that_start_at_once_get_different_names(gpu, workspace, tmp_path):
    def save(namesake):
        tune(gpu, *namesake)
        drops(workspace)

    kernels = namesakes(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, kernels))
    assert len({drop.parent for drop in drops(workspace)}) == len(kernels)


def test_an_edit_keeps_the_name_unless_a_copy_still_has_the_old_code(name_of, tmp_path):
    def name(place, source):
        return name_of(defined(tmp_path / place, source)["kernel"])

    assert name("old/a.py", PLAIN) == "kernel"
    second = name("old/b.py", OTHER)
    (tmp_path / "old").rename(tmp_path / "new")
    assert name("new/a.py", f"# A comment.\n{PLAIN}") == "kernel"
    assert name("new/b.py", OTHER) == second
    assert name("new/b.py", OTHER.replace("*", "//")) == second
    assert name("new/a.py", OTHER) == name("copy/a.py", OTHER) == "kernel"
    assert name("copy/a.py", PLAIN) not in ("kernel", second)
    assert name("new/a.py", OTHER) == "kernel"


def test_a_name_that_the_user_gives_is_kept_whatever_the_code(name_of, tmp_path):
    first, second = (
        defined(tmp_path / f"{n}.py", s)["kernel"] for n, s in enumerate((PLAIN, OTHER))
    )
    assert name_of(first, name="mine") == name_of(second, name="mine") == "mine"
    assert name_of(first, name="kernel") == "kernel" != name_of(second)


def test_a_namesake_discards_nothing_even_where_no_claim_is_recorded_but_an_edit_does(
    gpu, workspace, tmp_path
):
    def spent(file, source, *shapes):
        kernel = gpu.skip_compiler(defined(tmp_path / file, source)["kernel"])
        return timings_spent(gpu, autotune(CONFIGS, KEY)(kernel), shapes)

    def problems():
        catch_up(workspace)
        forget_winners(workspace)
        return Selector.load("kernel.fp16.h100.autotune").record.problems

    spent("a.py", PLAIN, (32, 32), (900, 900))
    assert problems() == 2
    shutil.rmtree(workspace.root / "autotune")
    assert spent("b.py", OTHER, (32, 32)) == [16]
    assert problems() == 2
    assert spent("b.py", OTHER, (32, 32), (900, 900)) == [0, 16]
    assert spent("a.py", PLAIN, (32, 32), (900, 900), (99, 99)) == [0, 0, 16]
    assert problems() == 3
    with pytest.warns(UserWarning, match="outdated"):
        assert spent("a.py", PLAIN.replace("+", "-"), (32, 32)) == [16]
    assert problems() == 1
    assert spent("a.py", PLAIN.replace("+", "-"), (32, 32)) == [0]


def test_only_code_that_the_kernel_runs_outdates_its_model(tmp_path):
    def hash_after(old, new):
        return kernel_hash(edited(tmp_path, old, new), KEY)

    body = "    tl.store(out + tl.arange(0, 1), rows + cols + BLOCK)\n"
    assert hash_after(body, f'    """Words."""\n    # More.\n{body}') == kernel_hash(count, KEY)
    assert hash_after("CONFIGS = [", "\n\n\nCONFIGS = [") == kernel_hash(count, KEY)
    helper = "    tl.store(out, more(rows))\n\nSTEP = tl.constexpr({})\n@triton.jit\ndef more(x):\n    return x {} STEP\n"
    hashes = {
        hash_after(body, helper.format(*variant)) for variant in ((1, "+"), (2, "+"), (1, "*"))
    }
    assert len({*hashes, kernel_hash(count, KEY), kernel_hash(count, KEY[:1])}) == 5
