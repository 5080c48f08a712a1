"""The libraries' own files, written as their tools write them. No figure here is a measurement."""

from kernel_pipeline_tests.support import timings

TILES = [(32, 32, 32), (32, 32, 64), (32, 64, 32), (32, 64, 64), (32, 128, 32), (32, 128, 64)]
TILES += [(64, 32, 32), (64, 32, 64), (64, 64, 32)]
REVISION = "0123abcd"
BLAS_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c"
    ",ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD"
    ",activation_type,bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us"
)
AITER_HEADER = "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,tflops,bw,errRatio"
CUTLASS_HEADER = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta"
    ",split_k_mode,split_k_slices,batch_count,raster_order,op_class,cta_m,cta_n,cta_k,cluster_m"
    ",stages,Bytes,Flops,Runtime,GB/s,GFLOPs"
)


def runs(problems):
    """Yields each problem with its kernels' numbers, tiles and times."""
    table = timings(problems, kernels=range(len(TILES)))
    for size, rows in table.groupby(list("mnk")):
        timed = zip(rows["kernel"], rows["latency_ms"], strict=True)
        yield size, [(index, "x".join(map(str, TILES[index])), ms) for index, ms in timed]


def aiter_name(tile):
    return f"a8w8_blockscale_1x128x128_256x{tile}_16x16_16x16_1x1_intrawave_v3"


def aiter(problems=3):
    """With a split of 4, the first kernel is the fastest by far, and wrong."""
    lines = [AITER_HEADER]
    for (m, n, k), kernels in runs(problems):
        for index, tile, ms in kernels:
            lines.append(
                f"gfx942,304,{m},{n},{k},ck,{index},0,{ms * 1e3:.4f},{aiter_name(tile)},1,1,0.0"
            )
        _, tile, ms = kernels[0]
        lines.append(f"gfx942,304,{m},{n},{k},ck,0,2,{ms * 100:.4f},{aiter_name(tile)},1,1,0.41")
    return "\n".join(lines) + "\n"


def blas_row(m, n, k, ms, bias=0):
    """Spells a linear layer's GEMM, whose m and n change places."""
    sizes = f"{n},{m},{k},1,{k},{k * n},0,{k},{k * m},{n},{m * n},{n},{m * n}"
    types = "bf16_r,bf16_r,bf16_r,bf16_r,f32_r"
    return f"    T,N,0,1,{sizes},{types},0,0,0,0,0,none,{bias},f32_r,512,1,1,{ms * 1e3:.6g}"


def hipblaslt(problems=3):
    lines = [f"hipBLASLt git version: {REVISION}"]
    lines.append("Device ID 0 : AMD Instinct MI300X gfx942:sramecc+:xnack-")
    for size, kernels in runs(problems):
        blocks = []
        for index, tile, ms in kernels:
            m, n, k = tile.split("x")
            name = f"Cijk_Alik_Bljk_BBS_BH{'_Bias' * (index == 2)}_MT{n}x{m}x{k}_MI16x16x1"
            about = [f"    --Solution index: {500 + index}", f"    --Solution name:  {name}"]
            blocks.append((ms, [f"[{index}]:{BLAS_HEADER}", blas_row(*size, ms), *about]))
        lines += [line for _, block in blocks for line in block] + ["Winner: ", *min(blocks)[1]]
    return "\n".join(lines) + "\n"


def tuning_file(revision=REVISION, arch="gfx942:sramecc+:xnack-"):
    rows = (f"{blas_row(m, 512, 256, 0.01)},{500 + m},{arch},304" for m in (1, 2))
    header = f"    {BLAS_HEADER},solution_index,gcnArchName,CUs"
    return f"Git Version: {revision}\n" + "".join(f"{header}\n{row}\n" for row in rows)


def tensile(problems=3):
    names = [f"Cijk_Ailk_Bjlk_HHS_BH_MT{m}x{n}x{k}_SN_GSU2_K1_WG16_16_1" for m, n, k in TILES]
    lines = [", ".join(["GFlops, SizeI, SizeJ, SizeK, SizeL, LDD, WinnerIdx, WinnerName", *names])]
    for place, ((m, n, k), kernels) in enumerate(runs(problems)):
        speeds = (f"{2 * m * n * k / ms / 1e6:.1f}" for _, _, ms in kernels)
        lines.append(", ".join([f"{place}, {m}, {n}, 1, {k}, {m}, 0, {names[0]}", *speeds]))
    return "\n".join(lines) + "\n"


def cutlass(problems=3):
    """With a split of 2, the first kernel is the fastest by far, and incorrect."""
    lines = [CUTLASS_HEADER]
    for (m, n, k), kernels in runs(problems):
        trials = [(tile, 1, "passed", ms) for _, tile, ms in kernels]
        for tile, split, verdict, ms in [
            *trials,
            (kernels[0][1], 2, "incorrect", kernels[0][2] / 9),
        ]:
            a, b, c = tile.split("x")
            lines.append(
                f"1,CUTLASS,gemm,cutlass_tensorop_s1688gemm_f16_{a}x{b}_{c}x2_tn_align8,{verdict}"
                f",success,universal,{m},{n},{k},f16:row,f16:column,f32:column,f32:column,1,0,serial"
                f",{split},1,heuristic,tensorop,{a},{b},{c},,2,1,1,{ms:.6g},1,1"
            )
    return "\n".join(lines) + "\n"


def universal(tile):
    return (
        f"DeviceGemmXdlUniversal<Default, RCR> BlkSize: 256, BlkTile: {tile}, WaveTile: 16x16,"
        " BlkGemmPipelineScheduler: Intrawave, BlkGemmPipelineVersion: v3"
    )


def perf(ms, name, moved=1.0):
    return f"{ms:10.6g} ms, 1 TFlops, {moved / ms / 1e6:.6g} GB/s, {name}"


def ck_profiler(problems=3, size=2):
    """The first kernel is refused with a split of 4, and the second gives wrong results with it."""
    lines = []
    for (m, n, k), kernels in runs(problems):
        moved = size * (m + n) * k + 2 * m * n
        lines.append(f"a_m_k: dim 2, lengths {{{m}, {k}}}, strides {{{k}, 1}}")
        lines.append(f"b_k_n: dim 2, lengths {{{k}, {n}}}, strides {{1, {k}}}")
        lines.append(f"c_m_n: dim 2, lengths {{{m}, {n}}}, strides {{{n}, 1}}")
        for index, tile, ms in kernels:
            lines.append(f"Perf: {perf(ms, universal(tile), moved)}, KBatch 1")
            if index == 0:
                lines.append(f"{universal(tile)} does not support this problem")
            else:
                lines += ["Error: Incorrect results!"] * (index == 1)
                lines.append(f"Perf: {perf(ms * 2, universal(tile), moved)}, KBatch 4")
        lines.append(
            f"Best Perf for datatype = bf16 ALayout =  RowMajor BLayout =  ColumnMajor M = {m}"
            f" N = {n} K = {k} StrideA = {k} StrideB = {k} StrideC = {n} KBatch = 1 :"
            f" {perf(ms, universal(tile), moved)}"
        )
    return "\n".join(lines) + "\n"


def find_db(problems=40):
    """The GEMM solver wins where there are many channels, and needs an im2col buffer."""
    lines = []
    for step in range(problems):
        c, side = 16 * (1 + step), 8 + 6 * (step % 7)
        ms = c * side * side / 1e6
        lines.append(
            f"{c}-{side}-{side}-3x3-64-{side}-{side}-8-1x1-1x1-1x1-0-NHWC-NHWC-NHWC-FP16-F="
            f"ConvBinWinogradRxSf2x3:{ms * c / 320:.6g},0,miopenConvolutionFwdAlgoWinograd;"
            f"GemmFwdRest:{ms:.6g},{c * 9 * side * side * 2},miopenConvolutionFwdAlgoGEMM"
        )
    return "\n".join(lines) + "\n"


FIND_DB = "gfx942130.HIP.3_5_1_a668483b.ufdb.txt"
SAMPLES = {
    "aiter": aiter,
    "hipblaslt": hipblaslt,
    "tensile": tensile,
    "cutlass": cutlass,
    "ckprofiler": ck_profiler,
}
