import errno
import json
from pathlib import Path

import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.ck.kernel_sets.folder import write_folder
from kernel_pipeline.libraries.ck.kernel_sets.rules import RuleTables
from kernel_pipeline.libraries.ck.kernel_sets.tile_engine import configurations
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline_tests.stand_ins.ck.loaders import expand_conv, expand_gemm
from kernel_pipeline_tests.support import KERNELS, call, catch_up, ck_gemm, drop
from kernel_pipeline_tests.timings.samples import NAMES, TABLE

TABLES = RuleTables.load(Settings())
GEMM = ck_gemm().replace("_universal", "")
PADDED = ck_gemm(padded=True).replace("_universal", "")
CONV = "grouped_conv_bwd_weight_bf16_3d_32x64x64_mem_interwave_gm2_dsb_2stage"
ODD_CONV = "grouped_conv_fwd_fp16_nhwgc_2d_mem_cshuffle_intrawave_64x64x32_2x2x1_16x16x16_vec1_2_4"


def export(folder, *names):
    configs = configurations(list(names), "gfx942", TABLES)
    write_folder(folder, configs.by_kernel)
    return configs.warnings


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        (ck_gemm(), None),
        (GEMM.replace("bf16_rcr", "fp8_crr").replace("False_128", "True_128"), None),
        (GEMM.replace("bf16", "int8"), None),
        (PADDED + "_vec2_4_8", "vector widths from its problems"),
        (GEMM + "_batched", None),
        (GEMM + "_streamk_tree", "as stream-K"),
        (GEMM.replace("compv3", "preshufflev2") + "_preshuffle_permuteN", "permute_n"),
        (ck_gemm("192x128x32"), "wrong results"),
        (CONV, "--filter"),
        (ODD_CONV, "cannot give these"),
    ],
)
def test_each_file_reads_back_as_just_its_kernel(tmp_path, name, warning):
    warnings = export(tmp_path / "out", name)
    assert [warning in text for text in warnings] == ([True] if warning else [])
    (path,) = (tmp_path / "out").iterdir()
    called = call("kernels", "--config", path, "--arch", "gfx942", "--json")
    (read,) = json.loads(called.out)["kernels"]
    assert parse_name(read).identity == parse_name(name).identity
    assert called.err == ""


def test_the_files_fit_cks_loaders(tmp_path):
    export(tmp_path, ck_gemm(), PADDED + "_vec2_4_8", GEMM + "_streamk_tree", CONV)
    for name in (GEMM, PADDED + "_vec2_4_8"):
        assert expand_gemm(tmp_path / f"{name}.json", "bf16") == [name]
    path = tmp_path / f"{GEMM}_streamk_tree.json"
    assert expand_gemm(path, "bf16", variant="stream_k") == [path.stem]
    assert expand_conv(tmp_path / f"{CONV}.json").count(CONV) == 1


def test_a_convolutions_filter_names_it_as_todays_ck_does(tmp_path):
    old = "grouped_conv_forward_bf16_2d_64x64x64_compv3"
    export(tmp_path, old)
    path = tmp_path / f"{old}.json"
    assert json.loads(path.read_text())["_filter"] == f"c.name == '{old}_intrawave'"
    assert f"{old}_intrawave" in expand_conv(path)


@pytest.mark.parametrize(
    "name", [KERNELS[0], "../../up", GEMM + "_splitk2", GEMM.replace("bf16", "fp8_bf8")]
)
def test_a_kernel_that_no_configuration_describes_is_refused(tmp_path, name):
    with pytest.raises(PipelineError, match="tile_engine configuration"):
        export(tmp_path / "out", GEMM, name)
    assert not (tmp_path / "out").exists()


def test_a_name_is_never_a_path(tmp_path):
    write_folder(tmp_path / "out", {"../up": {}, "x" * 300: {}})
    assert [path.parent.name for path in tmp_path.rglob("*.json")] == ["out", "out"]


def test_a_users_file_is_neither_removed_nor_replaced(tmp_path):
    export(tmp_path, GEMM)
    users_files = {
        "copy.json": (tmp_path / f"{GEMM}.json").read_text(),
        "broken.json": "{",
        f"{PADDED}.json": "[]",
    }
    for name, text in users_files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(PipelineError, match="no export wrote"):
        export(tmp_path, PADDED)
    export(tmp_path, CONV)
    left = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert left.pop(f"{CONV}.json")
    assert left == users_files


def test_a_full_disk_leaves_the_earlier_export_intact(tmp_path, monkeypatch):
    export(tmp_path, GEMM)
    write = Path.write_text

    def fill_up(path, text, **options):
        if CONV in text:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, text, **options)

    monkeypatch.setattr(Path, "write_text", fill_up)
    with pytest.raises(OSError, match="No space"):
        export(tmp_path, PADDED, CONV)
    assert [path.stem for path in tmp_path.iterdir()] == [GEMM]


def test_the_command_exports_the_few_kernels_and_the_folder_names_candidates(workspace, tmp_path):
    drop(workspace, "a.csv", TABLE)
    catch_up(workspace)
    folder = tmp_path / "kernels"

    def exported(*flags):
        assert call("export", "--format", "tile-engine", "--output", folder, *flags).code == 0
        return {json.loads(path.read_text())["_kernel"] for path in folder.iterdir()}

    (tmp_path / "two.txt").write_text("\n".join(NAMES[:2]))
    assert len(exported("--top", 4)) == 4
    assert exported("--within", 0.5) <= set(NAMES)
    assert exported("--top", 4, "--candidates", tmp_path / "two.txt") == set(NAMES[:2])
    picks = call("select", "--problem", "m=512,n=512,k=512", "--top", 9, "--candidates", folder)
    assert set(picks.table["kernel"]) == set(NAMES[:2])
    assert "no file of" in call("select", "--problem", "m=8,n=8,k=8", "--candidates", tmp_path).err
    assert call("export", "--format", "tile-engine", "--output", "-").code == 2
    called = call("export", "--format", "tile-engine", "--output", tmp_path / "two.txt")
    assert called.code == 1
    assert "not a folder" in called.err
    assert "CK does not read" in " ".join(call("export", "--help").out.replace("│", "").split())
