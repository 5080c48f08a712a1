from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name

seeded = settings(max_examples=150, deadline=None, derandomize=True)
pick = st.sampled_from
triples = st.tuples(*[st.integers(1, 512)] * 3)
pipelines = pick(["mem", "compv4", "basic_async_v1", "comp_tdm_v2", "some_new_one"])
schedulers = pick(["intrawave", "interwave"])


def x(triple):
    return "x".join(map(str, triple))


def axes(parsed, prefix):
    return tuple(parsed.parameters[f"{prefix}_{axis}"] for axis in "mnk")


@seeded
@given(
    pick(["fp16", "pk_fp4", "fp8_bf8"]),
    pick(["rcr", "ccr"]),
    pipelines,
    schedulers,
    st.tuples(*[st.booleans()] * 4),
    triples,
    triples,
    triples,
)
def test_every_gemm_spelling_is_one_kernel(
    dtype, layout, pipeline, scheduler, flags, tile, waves, warp
):
    body = "_".join(
        [
            dtype,
            layout,
            pipeline,
            "default",
            scheduler,
            *map(str, flags),
            x(tile),
            x(waves),
            x(warp),
        ]
    )
    readings = [
        parse_name(prefix + body)
        for prefix in ("", "gemm_", "gemm_universal_", "benchmark_gemm_universal_")
    ]
    assert len({reading.identity for reading in readings}) == 1
    parsed = readings[0]
    assert parsed.key["dtype"] == dtype
    assert parsed.key["layout"] == layout
    assert parsed.parameters["pipeline"] == pipeline
    assert [axes(parsed, p) for p in ("tile", "warp", "warp_tile", "built_pad")] == [
        tile,
        waves,
        warp,
        flags[:3],
    ]
    for suffix, op_type in (
        ("_batched", "batched_gemm"),
        ("_preshuffle_permuteN", "gemm_preshuffle"),
        ("_multid_Add_d2", "gemm_multi_d"),
        ("_streamk_tree", "gemm_universal"),
        ("_vec2_2_8", "gemm_universal"),
    ):
        other = parse_name(f"gemm_{body}{suffix}")
        assert other.key["op_type"] == op_type
        assert other.identity != parsed.identity


@seeded
@given(
    pick([("forward", "fwd"), ("bwd_data", "bwdd"), ("bwd_weight", "bwdw")]),
    pick("23"),
    pipelines,
    schedulers,
    st.sets(pick(["_gm4", "_dsb", "_si", "_2stage"])),
)
def test_every_conv_spelling_is_one_kernel(direction, ndim, pipeline, scheduler, chosen):
    options = "".join(option for option in ("_gm4", "_dsb", "_si", "_2stage") if option in chosen)
    tiles = "64x128x64_2x2x1_32x32x16"
    names = [
        f"grouped_conv_{direction[0]}_bf16_{ndim}d_64x128x64_{pipeline}_{scheduler}{options}",
        f"grouped_conv_{direction[1]}_bf16_nhwgc_{ndim}d_{pipeline}_cshuffle_{scheduler}_{tiles}{options}",
        f"libdispatcher_conv_{direction[0]}_{ndim}d_bf16_{tiles}_{pipeline}_{scheduler}{options}.so",
    ]
    if scheduler == "intrawave" and not options:
        names.append(f"grouped_conv_{direction[0]}_bf16_{ndim}d_64x128x64_{pipeline}")
    assert len({parse_name(name).identity for name in names}) == 1
    parsed = parse_name(names[0])
    assert parsed.key["variant"] == direction[0]
    assert parsed.parameters["pipeline"] == pipeline
    assert parsed.parameters["block_size"] == 64
    assert parsed.parameters["two_stage"] == ("_2stage" in chosen)


@seeded
@given(
    pick(["fwd", "bwd_dq_dk_dv", "fwd_splitkv"]),
    pick(["qr", "qr_async_trload"]),
    pick(["", ".v2"]),
    pick(["no", "top_left"]),
    st.booleans(),
)
def test_attention_names(family, pipeline, tag, mask, lse):
    name = f"fmha_{family}_fp8bf16_group_h192x128_{pipeline}_t128x64x32x128x32x256{tag}_w32x32x16_pad1180_mask={mask}_bias=alibi{'_lse=1' * lse}_qs=per_tensor_ps=16_bpc=-1"
    parsed = parse_name(name)
    assert parsed.key["variant"] == family
    assert parsed.key["dtype"] == "fp8bf16"
    expected = {
        "pipeline": pipeline,
        "for_mask": mask,
        "for_lse": lse,
        "for_qscale": "per_tensor",
        "pad_d": 8,
        "max_hdim_v": 128,
        "option_ps": 16,
    }
    assert expected.items() <= parsed.parameters.items()


@seeded
@given(st.text(min_size=1), st.text(min_size=1))
def test_any_text_parses_and_makes_a_safe_key(name, other):
    assert parse_name(name).identity
    first, second = (
        str(ModelKey(op_type=text, device="mi300x", family="custom")) for text in (name, other)
    )
    assert first.count(".") == 2 and "/" not in first and first[0].isascii()
    assert (first == second) == (name == other)
