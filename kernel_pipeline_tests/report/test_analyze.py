import pandas as pd
import pytest

from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import FAMILIES
from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline_tests.support import call
from kernel_pipeline_tests.timings.samples import FORMATS, rocmlir, rocmlir_gemm

pytestmark = pytest.mark.renders
HEADER = "\tDataType\tOutDataType\tChip\tnumCU\tTransA\tTransB\tG\tM\tK\tN\tPerfConfig\tTFlops\n"
SPEEDS = {
    "128,128,4,64,16,4,2": 20.5,
    "64,128,4,64,16,4,1": 19.9,
    "64,64,4,32,16,4,1": 18,
    "32,32,4,32,16,4,1": 9,
    "256,256,8,128,32,8,1": "",
}
FILE = HEADER + "".join(
    f"0\tf16\tf16\tgfx90a\t110\tFalse\tTrue\t1\t512\t256\t1024\tv2:{config},1,1\t{speed}\n"
    for config, speed in SPEEDS.items()
)


def analyze(folder, text, *flags):
    (folder / "a.tsv.debug").write_text(text)
    result = call("analyze", folder / "a.tsv.debug", "--o", folder / "out", *flags)
    assert result.code == 0, result.err
    return pd.read_csv(folder / "out" / "metrics.csv")


def test_the_worked_example(tmp_path):
    (row,) = analyze(tmp_path, FILE).to_dict("records")
    assert row["occupancy"] == pytest.approx(0.582, abs=5e-4)
    assert row["work_imbalance"] == pytest.approx(0.418, abs=5e-4)
    assert (
        row["arithmetic_intensity"]
        == row["intensity_per_element"]
        == pytest.approx(146.29, abs=0.01)
    )
    stems = ["ArithmeticIntensity", "NMK", "Occupancy", "WorkImbalance"]
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == [
        *(f"{s}_vs_perfconfig_params.png" for s in stems),
        "roofline.png",
    ]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (["--t", "mn"], 2),
        (["--t", "mn", "--n", 15], 3),
        (["--t", "qn", "--n", 50], 2),
        (["--t", "qn"], 1),
    ],
)
def test_thresholds(tmp_path, flags, count):
    assert len(analyze(tmp_path, FILE, "--m", "oc", *flags)) == count


def test_the_cu_count_comes_from_the_flag_then_the_file_then_the_gpu(tmp_path, mi300x):
    assert analyze(tmp_path, FILE, "--m", "oc", "--c", 64)["occupancy"][0] == 1
    assert analyze(tmp_path, FILE.replace("\t110\t", "\t32\t"), "--m", "oc")["occupancy"][0] == 2
    assert set(analyze(tmp_path, FORMATS["driver CSV"][0], "--m", "oc")["num_cus"]) == {304}
    assert set(analyze(tmp_path, FORMATS["conv forward"][0], "--m", "oc", "--c", 7)["num_cus"]) == {
        7
    }


def test_a_file_that_gives_its_cu_count_starts_no_probe(tmp_path, monkeypatch):
    monkeypatch.delattr("kernel_pipeline.pipeline.analyze._attached_gpu")
    (tmp_path / "a.tsv.debug").write_text(FILE)
    assert "110 CUs" in call("analyze", tmp_path / "a.tsv.debug").out


def test_files_dtypes_and_chips_stay_apart(tmp_path):
    texts = {
        "one/a.debug": rocmlir(rocmlir_gemm) + rocmlir(rocmlir_gemm, DataType="i8"),
        "two/a.debug": rocmlir(rocmlir_gemm, numCU=228),
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    result = call(
        "analyze", *(tmp_path / name for name in texts), "--m", "wi", "--o", tmp_path / "out"
    )
    assert (
        result.out.count("Correlation")
        == len(list((tmp_path / "out").rglob("WorkImbalance*")))
        == 3
    )
    assert (
        pd.read_csv(tmp_path / "out" / "metrics.csv").groupby(["device", "dtype"]).size().tolist()
        == [14] * 3
    )


@pytest.mark.parametrize(
    ("sizes", "forward", "weights", "data"),
    [
        ((2, 8, 16, 1, 8, 3, 1, 1, 1), (1, 16, 128, 72), (1, 16, 72, 128), (1, 8, 128, 144)),
        ((2, 8, 16, 2, 8, 3, 2, 1, 1), (2, 8, 32, 36), (2, 8, 36, 32), (2, 4, 50, 32)),
        ((1, 4, 4, 4, 9, 3, 1, 2, 0), (4, 1, 25, 9), (4, 1, 9, 25), (4, 1, 81, 9)),
        ((1, 8, 8, 1, 8, 1, 2, 1, 0), (1, 8, 16, 8), (1, 8, 8, 16), (1, 8, 16, 8)),
    ],
)
def test_rocmlirs_convolutions_as_gemms(sizes, forward, weights, data):
    names = [
        "N",
        "C",
        "K",
        "G",
        "Hi Wi",
        "Y X",
        "stride_h stride_w",
        "dilation_h dilation_w",
        "pad_h pad_w",
    ]
    problem = {name: size for both, size in zip(names, sizes, strict=True) for name in both.split()}
    keys = [
        ModelKey(op_type="grouped_conv", variant=variant, device="d", family="rocmlir")
        for variant in ("forward", "bwd_weight", "bwd_data")
    ]
    assert [tuple(FAMILIES["rocmlir"].tiled_view(key, CONV, problem)) for key in keys] == [
        forward,
        weights,
        data,
    ]
