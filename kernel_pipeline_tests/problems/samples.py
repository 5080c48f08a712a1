"""Workload files, as each tool writes them. The shapes are made up."""

import json


def event(name, dims, strides=None, ts=0, dur=10, dtype="c10::Half", values=None, tid=1):
    args = {"Input Dims": dims, "Input type": [dtype] * len(dims)}
    args |= {"Input Strides": strides} if strides else {}
    args["Concrete Inputs"] = values or [""] * len(dims)
    return {"ph": "X", "cat": "cpu_op", "name": f"aten::{name}", "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args}  # fmt: skip


def linear(m, n, k, ts=0, **more):
    return event("mm", [[m, k], [k, n]], [[k, 1], [1, k]], ts, **more)


def trace(*events):
    return json.dumps({"schemaVersion": 1, "traceEvents": events}, indent=1)


# A linear layer of 48 tokens, from 1024 features to 3072, in fp16.
LINEAR = {
    "trace, mm": trace(linear(48, 3072, 1024)),
    "hipblaslt-bench": "hipblaslt-bench --api_method c -m 3072 -n 48 -k 1024 --lda 1024 --ldb 1024  --alpha 1.000000 --beta 0.000000 --transA T --transB N --batch_count 1  --a_type f16_r --b_type f16_r --c_type f16_r --compute_type f32_r --solution_index -1 \n",
    "hipBLASLt profile": "- {function: matmul, M: 3072, N: 48, K: 1024, lda: 1024, transA: T, transB: N, batch_count: 1, a_type: f16_r, b_type: f16_r, solution_index: 7, call_count: 1}\n",
    "hipBLASLt profile, dumped again": "- M: 3072\n  N: 48\n  K: 1024\n  function: matmul\n  transA: T\n  transB: N\n  a_type: f16_r\n  b_type: f16_r\n",
    "hipBLASLt tuning file": "Git Version: abc\n    transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index\n    T,N,1,3072,48,1024,f16_r,f16_r,f16_r,f32_r,7\n",
    "rocblas-bench": "./rocblas-bench -f gemm -r f16_r --transposeA T --transposeB N \\\n  -m 3072 -n 48 -k 1024 --alpha -1 --lda 1024\n",
    "rocBLAS profile": "- { rocblas_function: \"rocblas_hgemm\", atomics_mode: atomics_allowed, transA: 'T', transB: 'N', M: 3072, N: 48, K: 1024, lda: 1024, call_count: 1 }\n",
    "TunableOp untuned": "GemmTunableOp_Half_TN,tn_3072_48_1024_ld_1024_1024_3072\n",
    "TunableOp results": "Validator,PT_VERSION,2.4.0\nGemmTunableOp_Half_TN,tn_3072_48_1024,Gemm_Hipblaslt_TN_7,0.01\n",
    "AITER": "M,N,K,q_dtype_w\n48, 3072, 1024,torch.float16\n",
    "TraceLens": "name,param: B,param: M,param: N,param: K,param: stride_A,param: stride_B,param: dtype_A_B,name_count\n"
    "aten::mm,1,48,3072,1024,\"(1024, 1)\",\"(1, 1024)\",\"('c10::Half', 'c10::Half')\",1\n",
    "table": "layer;M;N;K;dtype;layout;calls\nup;48;3072;1024;half;RCR;1\n",
}  # fmt: skip

# The same layer with a bias, whose input is a slice of 1088 columns.
BIASED = {
    "trace": trace(
        event("linear", [[48, 1024], [3072, 1024], [3072]], dur=30),
        event("addmm", [[3072], [48, 1024], [1024, 3072], [], []], [[1], [1088, 1], [1, 1024], [], []], 5),
    ),
    "command": "hipblaslt-bench -m 3072 -n 48 -k 1024 --lda 1024 --ldb 1088 --beta 0.000000 --transA T --transB N --scaleA 0 --scaleB 0 --bias_vector --bias_source d --d_type f16_r --bias_type f16_r --activation_type none --rotating 512\n",
    "profile": "- {function: matmul, M: 3072, N: 48, K: 1024, ldb: 1088, transA: T, transB: N, swizzleA: false, use_e: false, bias_vector: true, a_type: f16_r, b_type: f16_r, bias_type: f16_r, aux_type: f32_r, compute_type: c_f32_r}\n",
    "TunableOp": "GemmAndBiasTunableOp_Half_TN,tn_3072_48_1024_ld_1024_1088_3072\n",
    "table": "ldb_pad,bias_type,bias_vector,m,n,k,dtype,layout\n64,fp16,1,48,3072,1024,fp16,rcr\n",
}  # fmt: skip

_CONV_VALUES = ["", "", "", "[2, 1]", "[1, 0]", "[1, 1]", "False", "[0, 0]", "2"]
_CONV_DIMS = [[4, 8, 10, 12], [16, 4, 3, 5], [16]]
_CONV_STRIDES = [[960, 1, 96, 8], [60, 1, 20, 4], [1]]
# 4 images of 8 × 10 × 12, channels last, to 16 channels in 2 groups, by a 3 × 5 filter.
CONVOLUTION = {
    "trace": trace(
        event("conv2d", _CONV_DIMS, _CONV_STRIDES, 0, 40),
        event("convolution", _CONV_DIMS, _CONV_STRIDES, 1, 30, values=_CONV_VALUES),
        event("_convolution", _CONV_DIMS, _CONV_STRIDES, 2, 20, values=_CONV_VALUES),
        event("miopen_convolution", _CONV_DIMS, _CONV_STRIDES, 3, 15),
        linear(8, 8, 8, ts=4),  # a fallback's own GEMM
    ),
    "short flags": "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 4 -c 8 -H 10 -W 12 -k 16 -y 3 -x 5 -p 1 -q 0 -u 2 -v 1 -l 1 -j 1 --in_layout NHWC --fil_layout NHWC --out_layout NHWC -m conv -g 2 -F 1 -t 1\n",
    "long flags": "MIOpenDriver convfp16 --batchsize 4 --in_channels 8 --in_h 10 --in_w 12 --in_d 9 --fil_d 3 --out_channels 16 --fil_w 5 --pad_h 1 --conv_stride_h 2 --group_count=2 -I NHWC -f NHWC -O NHWC --forw 1 # -n 9\n",
    "find-db": "8-10-12-3x5-16-5-8-4-1x0-2x1-1x1-0-NHWC-NHWC-NHWC-FP16-F_g2=Gemm:0.1,0,miopenConvolutionFwdAlgoGEMM\n",
    "find-db key": "8-10-12-3x5-16-5-8-4-1x0-2x1-1x1-0-NHWC-NHWC-NHWC-FP16-F_g2\n",
    "table": "batch,in_channels,out_channels,H,W,kernel_size,stride,padding,groups,dtype,layout,direction\n4,8,16,10,12,3x5,2x1,1x0,2,fp16,NHWC,fwd\n",
}  # fmt: skip
