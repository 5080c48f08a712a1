"""One made-up table of timings, written in each format that is read."""

import json

import pandas as pd

from kernel_pipeline_tests.support import TILES, ck_gemm, timings

NAMES = [ck_gemm(f"{m}x{n}x{k}") for m, n, k in TILES[:6]]
TABLE = timings(14, kernels=NAMES)
TABLE["tflops"] = 2e-9 * TABLE.m * TABLE.n * TABLE.k / TABLE.latency_ms
ROWS = TABLE.assign(tile=TILES[:6] * 14, index=TABLE.index // 6).to_dict("records")


def record(row):
    problem = {"split_k": 1, **{name: row[name] for name in "mnk"}}
    problem |= {"stride_a": row["k"], "stride_b": row["k"], "stride_c": row["n"]}
    problem |= {"dtype_a": "bf16", "dtype_b": "bf16", "dtype_acc": "fp32", "dtype_c": "bf16"}
    problem |= {"layout_a": "RowMajor", "layout_b": "ColumnMajor", "layout_c": "RowMajor"}
    figures = {
        "latency(ms)": round(row["latency_ms"], 2),
        "tflops(TFlops)": round(row["tflops"], 2),
        "bandwidth(GB/s)": 1.0,
    }
    return {
        "name": row["kernel"],
        "problem": problem | {"structured_sparsity": False},
        "perf_result": figures,
    }


def csv(rows, sep=","):
    return pd.DataFrame(rows).to_csv(index=False, sep=sep)


def sweep_results(names=NAMES):
    def run(row):
        figures = {"avg_time_ms": round(row["latency_ms"], 2), "tflops": round(row["tflops"], 2)}
        return {**{name: row[name] for name in "mnk"}, **figures, "is_valid": True, "error": None}

    return [
        {
            "kernel_config": {"name": name},
            "benchmarks": [run(r) for r in ROWS if r["kernel"] == original],
        }
        for name, original in zip(names, NAMES, strict=False)
    ]


def log():
    parts = ["building kernels {slowly}"]
    for row in ROWS:
        if row["kernel"] == NAMES[0]:
            parts.append(
                f"Shape {row['index'] + 1}: M={row['m']} N={row['n']} K={row['k']} dtype=bf16"
                " layout=rcr"
            )
        parts.append(json.dumps(record(row), indent=1))
    return "\n".join(parts) + "\n"


def binary_csv():
    records = map(record, ROWS)
    return csv(
        {
            "rocm_version": "7.1.0",
            "device_name": "gfx942:sramecc+:xnack-",
            **r["problem"],
            "structured_sparsity": 0,
            "name": r["name"],
            **r["perf_result"],
            "metric": "latency",
        }
        for r in records
    )


def runner_records():
    return [
        dict(
            sorted(
                (
                    r
                    | {
                        "name": f"benchmark_{r['name']}",
                        "config_id": "c",
                        "time_ms": r["perf_result"]["latency(ms)"],
                        "tflops": r["perf_result"]["tflops(TFlops)"],
                    }
                ).items()
            )
        )
        for r in map(record, ROWS)
    ]


def driver_rows(suffix="", **fields):
    return [
        {
            "kernel": r["kernel"].replace("_universal", "") + suffix,
            "problem_idx": r["index"],
            **fields,
            "M": r["m"],
            "N": r["n"],
            "K": r["k"],
            "device": r["index"] % 2,
            "latency_ms": r["latency_ms"] * fields.get("batch_count", 1),
            "tflops": r["tflops"],
            "non_zero": 5,
            "max_rel": 0.001,
            "verified": True,
        }
        for r in ROWS
    ]


def conv_csv(direction, depth=1):
    def row(r):
        name = "grouped_conv_{}_bf16_{}d_{}x{}x{}_mem_interwave_gm2_dsb".format(
            direction, 2 + (depth > 1), *r["tile"]
        )
        sizes = {
            "N": r["m"] // 64,
            "C": r["k"],
            "K": r["n"],
            "G": 1,
            "Di": depth,
            "Hi": 8 // depth,
            "Wi": 8,
            "Z": 1,
            "Y": 1,
            "X": 1,
        }
        return {
            "kernel": name,
            "problem_idx": r["index"],
            **sizes,
            "latency_ms": r["latency_ms"],
            "tflops": r["tflops"],
            "non_zero": 9,
        }

    return csv(map(row, ROWS))


def fmha_name(tile, mask):
    return "fmha_fwd_fp16_batch_h128_qr_async_t{}x{}x{}x128x32x128_w32x32x16_pad1111_mask={}_bias=no_bpc=-1".format(
        *tile, mask
    )


def fmha_csv():
    def row(r, mask):
        sizes = {
            "batch": 1,
            "seqlen_q": r["m"],
            "seqlen_k": r["n"],
            "nhead_q": r["k"] // 64,
            "nhead_k": 1,
            "hdim_q": 32,
            "hdim_v": 32,
        }
        kernel = {
            "dtype": "fp16",
            "kernel": fmha_name(r["tile"], mask),
            "family": "fwd",
            "mode": "batch",
            "pipeline": "qr_async",
            "tile_m0": r["tile"][0],
        }
        return {
            "problem_name": f"p{r['index']}",
            **sizes,
            **kernel,
            "mask": mask,
            "bias": "no",
            "lse": 0,
            "rope": "",
            "latency_ms": r["latency_ms"],
            "tflops": r["tflops"],
            "bandwidth_gb_s": 1,
        }

    return csv(row(r, mask) for mask in ("no", "top_left") for r in ROWS)


def perf_config(tile):
    return f"v2:{tile[0]},{tile[1]},{tile[2] // 8},32,16,8,1,1,1"


def rocmlir(columns, rows=ROWS, **device):
    device = {"DataType": "f16", "Chip": "gfx942", "numCU": 304} | device
    return csv(
        (
            {**device, **columns(r), "PerfConfig": perf_config(r["tile"]), "TFlops": r["tflops"]}
            for r in rows
        ),
        "\t",
    )


def rocmlir_gemm(r):
    return {
        "OutDataType": "f16",
        "TransA": False,
        "TransB": True,
        "G": 1,
        "M": r["m"],
        "K": r["k"],
        "N": r["n"],
    }


def rocmlir_conv(r):
    layouts = {
        "Direction": "fwd",
        "FilterLayout": "gkc01",
        "InputLayout": "ngc01",
        "OutputLayout": "ngk01",
    }
    sizes = {"N": r["n"] // 64, "C": r["k"], "H": 8, "W": 8, "K": r["m"], "Y": 1, "X": 1}
    return (
        layouts
        | sizes
        | {
            f"{name}{axis}": int(name != "Padding")
            for name in ("Dilation", "Stride", "Padding")
            for axis in "HW"
        }
    )


def rocmlir_attention(r):
    flags = dict.fromkeys(
        ("TransQ", "TransK", "TransV", "TransO", "Causal", "WithAttnScale"), False
    )
    return flags | {
        "G": r["k"] // 64,
        "SeqLenQ": r["m"],
        "SeqLenK": r["n"],
        "HeadDimQK": 32,
        "HeadDimV": 32,
    }


def rocmlir_fused(r):
    return {
        "TransA": False,
        "TransB": False,
        "TransC": False,
        "TransO": False,
        "G": 1,
        "M": r["m"],
        "K": r["k"],
        "N": r["n"],
        "O": 64,
    }


def find_db():
    lines = {}
    for r in ROWS:
        key = f"{r['k']}-8-8-1x1-{r['n']}-8-8-{r['m'] // 64}-0x0-1x1-1x1-0-NCHW-FP16-F"
        lines.setdefault(key, []).append(
            "Solver{}x{}x{}:{},0,miopenAlgo".format(*r["tile"], r["latency_ms"])
        )
    return "".join(f"{key}={';'.join(entries)}\n" for key, entries in lines.items())


CK = "gemm_universal.bf16.rcr.mi300x.ck"
FORMATS = {
    "sweep JSON": (json.dumps({"metadata": {"dtype": "bf16"}, "results": sweep_results()}), CK),
    "partial sweep": (json.dumps(sweep_results()), CK),
    "log": (log(), CK),
    "binary CSV": (binary_csv(), CK),
    "runner CSV": (csv(runner_records()), CK),
    "runner JSON": (
        json.dumps(
            {
                "benchmark_metadata": {},
                "kernel_results": runner_records(),
                "best_kernels_by_problem": {"p": runner_records()[0]},
            }
        ),
        CK,
    ),
    "driver CSV": (csv(driver_rows()), CK),
    "batched": (csv(driver_rows("_batched", batch_count=4)), "batched_gemm.bf16.rcr.mi300x.ck"),
    "conv forward": (conv_csv("forward"), "grouped_conv.forward.bf16.mi300x.ck"),
    "conv bwd_data 3-D": (conv_csv("bwd_data", 2), "grouped_conv.bwd_data.bf16.mi300x.ck"),
    "conv bwd_weight": (conv_csv("bwd_weight"), "grouped_conv.bwd_weight.bf16.mi300x.ck"),
    "FMHA": (fmha_csv(), "fmha.forward.fp16.mi300x.ck"),
    "rocMLIR GEMM": (rocmlir(rocmlir_gemm), "gemm_universal.fp16.rcr.mi300x.rocmlir"),
    "rocMLIR conv": (rocmlir(rocmlir_conv), "grouped_conv.forward.fp16.nchw.mi300x.rocmlir"),
    "rocMLIR attention": (rocmlir(rocmlir_attention), "attention.fp16.rrrr.mi300x.rocmlir"),
    "rocMLIR fused": (rocmlir(rocmlir_fused), "gemm_gemm.fp16.rrrr.mi300x.rocmlir"),
    "find-db": (find_db(), "grouped_conv.forward.fp16.nchw.mi300x.miopen"),
}
