"""A PyTorch profiler trace, recorded with `record_shapes=True`, and TraceLens' summary of one."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from math import nan, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernel_pipeline.common import limits, streams
from kernel_pipeline.problems import tables
from kernel_pipeline.problems.files import WholeFileReader, WorkloadReaders
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.workload import (
    Problem,
    ProblemSetBuilder,
    UnsupportedCall,
    as_called,
    convolution,
    gemm,
    integer_in,
    layout_of_strides,
    transposed_convolution,
)
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.dtypes import canonical_dtype, pair_type
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV_AXES
from kernel_pipeline.timings.delimited import Header, find_header

# The place of A among an op's inputs. B follows it.
_GEMMS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "_int_mm": 0, "addmm": 1, "addmm_": 1}
_GEMMS |= {"_addmm_activation": 1, "baddbmm": 1, "baddbmm_": 1}
# The place of the image. The weights follow it, then the bias, the stride and the rest.
_CONVOLUTIONS = {"convolution": 0, "_convolution": 0, "convolution_backward": 1}
_ALSO_HEAVY = ("scaled_dot_product_attention", "addmv", "addbmm", "_grouped_mm")
_WANTED = {f"aten::{name}" for name in (*_GEMMS, *_CONVOLUTIONS, *_ALSO_HEAVY)}
_ARGUMENTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
_TYPES = {"signed char": "int8", "char": "int8", "int": "int32", "long int": "int64"}
_SCALAR_TYPES = {"5": "fp16", "6": "fp32", "15": "bf16"}  # as a trace numbers a dtype argument
_OPENING = re.compile(r'"traceEvents"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_LONGEST_WORD = 16
_TRACELENS_COLUMNS = {"param_m", "param_n", "param_k", "name_count"}


class _Op(NamedTuple):
    name: str
    dims: Any
    strides: Any
    types: Any
    values: Any


def _is_trace(head: str) -> bool:
    marks = r'"(traceEvents|schemaVersion|deviceProperties|ph)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def _read_trace(path: Path) -> ProblemSet:
    builder = ProblemSetBuilder()
    ops = _count_calls(path)
    if ops and not any(op.dims for op, _ in ops):
        raise PipelineError("the trace has no shapes: profile again with record_shapes=True")
    lacks_layouts = False
    for op, count in ops:
        with builder.reading(f"aten::{op.name} of {str(op.dims)[:80]}", count):
            try:
                problems = _problems(op)
            except (LookupError, TypeError, AttributeError):
                raise ValueError("its inputs are not those of this op") from None
            for problem in problems:
                builder.add(problem, count)
                lacks_layouts |= not problem.kind.layout
    if lacks_layouts:
        builder.notes.append("the trace has no strides, so the layouts are not known")
    return builder.build()


def events_in(path: Path) -> Iterator[Any]:
    """Streams the events of a Chrome trace, which may be far larger than memory."""
    chunks = (chunk.decode() for chunk in streams.utf8_chunks(path))
    text = next(chunks)
    line = 1
    opening = re.match(r"\s*\[", text)
    while not (opening := opening or _OPENING.search(text)):
        if (more := next(chunks, None)) is None:
            raise PipelineError("the trace has no traceEvents")
        line += text[:-100].count("\n")
        text = text[-100:] + more
    position = opening.end()
    # PyTorch writes control characters in a name as they are.
    decode = json.JSONDecoder(strict=False).raw_decode
    while True:
        position = _GAP.match(text, position).end()  # type: ignore[union-attr]
        if text.startswith("]", position):
            return
        try:
            event, position = decode(text, position)
        except RecursionError:
            raise PipelineError("not valid JSON: it is nested too deep") from None
        except ValueError as error:
            here = line + text.count("\n", 0, position)
            if not isinstance(error, json.JSONDecodeError):
                raise PipelineError(f"line {here}: a number has thousands of digits") from None
            # Only at the end of what was read may an event be merely unfinished.
            is_open = error.msg.startswith("Unterminated") or len(text) - error.pos < _LONGEST_WORD
            if is_open and len(text) - position > limits.MAX_EVENT_BYTES:
                most = limits.MAX_EVENT_BYTES // limits.MIB
                raise PipelineError(f"line {here}: an event is longer than {most} MiB") from None
            if (more := next(chunks, None) if is_open else None) is None:
                cause = "the file is cut off" if is_open else error.msg
                raise PipelineError(
                    f"line {line + error.lineno - 1}: not valid JSON: {cause}"
                ) from None
            line, text, position = here, text[position:] + more, 0
        else:
            yield event


def _count_calls(path: Path) -> list[tuple[_Op, int]]:
    """Counts each distinct op. Only four numbers of an event are held, so memory stays small."""
    numbers: dict[str, int] = {}
    ops: list[_Op] = []
    threads: dict[str, int] = {}
    spans = array("d")
    for event in events_in(path):
        name = event.get("name") if isinstance(event, dict) else None
        if not isinstance(name, str) or name not in _WANTED:
            continue
        # An older profiler calls the category Operator. A GPU's annotation may bear an op's name.
        if str(event.get("cat", "cpu_op")).lower() not in ("cpu_op", "operator"):
            continue
        try:
            op = _Op(name[6:], *map((event.get("args") or {}).get, _ARGUMENTS))
            start, length = (float(event.get(key, nan)) for key in ("ts", "dur"))
        except (AttributeError, TypeError, ValueError):
            raise PipelineError(f"an event of {name} is damaged: {str(event)[:200]}") from None
        if (number := numbers.setdefault(repr(op), len(ops))) == len(ops):
            ops.append(op)
        thread = threads.setdefault(f"{event.get('pid')}/{event.get('tid')}", len(threads))
        spans.extend((thread, start, length, number))
    counts = _without_nested(np.frombuffer(spans).reshape(-1, 4), [op.name for op in ops])
    return [(op, counts[number]) for number, op in enumerate(ops) if counts[number]]


def _without_nested(spans: np.ndarray, names: Sequence[str]) -> Counter[int]:
    """Counts an op that others implement once, as the outermost.

    Under autocast an op calls itself again, and the inner event has the types that really ran.
    """
    counts = Counter[int]()
    on, end, outer = -1.0, nan, -1
    for place in np.lexsort((-spans[:, 2], spans[:, 1], spans[:, 0])):
        thread, start, length, number = spans[place].tolist()
        op = int(number)
        # By its middle, since rounding may make neighbours overlap.
        is_nested = thread == on and start + length / 2 < end
        if is_nested and names[outer] in _ALSO_HEAVY:
            is_nested = False  # such an op may fall back on GEMMs, which then do run
            counts[outer] -= 1
        if not is_nested:
            on, end, outer = thread, start + length, op
            counts[op] += 1
        elif names[op] == names[outer]:
            counts[outer] -= 1
            counts[outer := op] += 1
    return counts


def _problems(op: _Op) -> list[Problem]:
    if op.name in _ALSO_HEAVY:
        raise UnsupportedCall(f"aten::{op.name}")
    if not op.dims:
        raise UnsupportedCall(f"aten::{op.name} with no shapes")
    return [_gemm(op, _GEMMS[op.name])] if op.name in _GEMMS else _convolutions(op)


def paddings(dims: Sequence[Sequence[int]], operands: Sequence[Sequence[int]]) -> dict[str, str]:
    """Returns how far the leading dimensions of A and B exceed dense ones, by their strides."""
    pads = {}
    # In BLAS's terms, the two operands change places.
    for place, name in enumerate(("ldb_pad", "lda_pad")):
        inner, outer = (-1, -2) if layout_of_strides(*operands)[place] == "r" else (-2, -1)
        strides, dense = operands[place], int(dims[place][inner])
        if strides[inner] == 1 and strides[outer] > dense:  # else PyTorch makes a dense copy
            pads[name] = str(strides[outer] - dense)
    return pads


def _epilogue(op: _Op) -> dict[str, str]:
    """Returns the options that a GEMM's other inputs imply, under hipblaslt-bench's names."""
    values = dict(enumerate(op.values or []))
    if op.name == "_scaled_mm" and len(op.dims) > 4:
        scales = "scalar" if prod(op.dims[2]) * prod(op.dims[3]) == 1 else "vector"
        bias = _dtype(op, 4) if op.dims[4] else ""
        return {
            "scales": "block" if "e8m0" in _dtype(op, 2) else scales,
            "d_type": _SCALAR_TYPES.get(values.get(6, ""), ""),
            **{"bias": bias, "bias_type": bias},
        }
    if "addmm" not in op.name or len(op.dims[0]) != 1:
        return {}
    options = {"bias": "1", "bias_type": _dtype(op, 0)}
    if op.name == "_addmm_activation":
        options["activation"] = "gelu" if values.get(5) == "True" else "relu"
    return options


def _gemm(op: _Op, a: int) -> Problem:
    *batch, m, k = map(int, op.dims[a])
    *_, also_k, n = map(int, op.dims[a + 1])
    if k != also_k or len(batch) > 1:
        raise ValueError("its matrices cannot be multiplied")
    strides = [_strides(op, place) for place in (a, a + 1)] if op.strides else []
    layout = layout_of_strides(*strides) if strides else ""
    dtype = pair_type(_dtype(op, a), _dtype(op, a + 1))
    problem = gemm(m, n, k, batch[0] if batch else 1, dtype, layout)
    return as_called(problem, _epilogue(op) | (paddings(op.dims[a:], strides) if strides else {}))


def _convolutions(op: _Op) -> list[Problem]:
    image = _CONVOLUTIONS[op.name]
    values = (op.values or [])[image + 3 :]
    if not all(values[:6]) or len(values) < 6:
        raise ValueError("it has no stride and padding: profile with PyTorch 2.1 or newer")
    batch, channels, *sizes = map(int, op.dims[image])
    first, second, *taps = map(int, op.dims[image + 1])
    groups = int(values[5])
    is_transposed = values[3] == "True"
    fields = {"N": batch, "C": channels, "K": second * groups if is_transposed else first}
    fields |= {"G": groups, "Hi": 1, "Y": 1}
    stride, pad, dilation, output_pads = (
        _by_axis(values[place], len(sizes)) for place in (0, 1, 2, 4)
    )
    for (size, tap, axis), extent, count in zip(CONV_AXES[-len(sizes) :], sizes, taps, strict=True):
        fields |= {size: extent, tap: count, f"stride_{axis}": stride[axis]}
        fields |= {f"pad_{axis}": pad[axis], f"dilation_{axis}": dilation[axis]}
    directions = ["forward"]
    if op.name == "convolution_backward":
        wanted = (word == "True" for word in re.findall("True|False", values[6]))
        directions = list(compress(("bwd_data", "bwd_weight"), wanted))
    dtype = _dtype(op, image)
    layout = _memory_format(op, image)
    if is_transposed:
        return [
            transposed_convolution(direction, dtype, layout, fields, output_pads)
            for direction in directions
        ]
    return [convolution(direction, dtype, layout, fields) for direction in directions]


def _by_axis(text: str, count: int) -> dict[str, int]:
    """Reads `[2, 1]`. One number stands for every axis."""
    numbers = [int(number) for number in re.findall("-?[0-9]+", text)]
    return dict(zip("dhw"[-count:], numbers * count if len(numbers) == 1 else numbers, strict=True))


def _memory_format(op: _Op, image: int) -> str:
    """Infers the layout that runs: channels come last if they do in the image or the weights."""
    if not op.strides:
        return ""
    tensors = [([*map(int, op.dims[place])], _strides(op, place)) for place in (image, image + 1)]
    is_last = any(
        len(dims) > 3 and strides[1] == 1 and strides[-1] == dims[1] > 1
        for dims, strides in tensors
    )
    space = "dhw" if len(op.dims[image]) == 5 else "hw"
    return f"n{space}c" if is_last else f"nc{space}"


def _strides(op: _Op, place: int) -> list[int]:
    return [int(stride) for stride in op.strides[place]]


def _dtype(op: _Op, place: int) -> str:
    word = op.types[place].removeprefix("c10::") if op.types else ""
    return _TYPES.get(word) or canonical_dtype(word)


def _tracelens_header(head: str) -> Header | None:
    return find_header(head + "\n", lambda names: set(map(plain, names)) >= _TRACELENS_COLUMNS)


def _is_tracelens(head: str) -> bool:
    return _tracelens_header(head) is not None


def _read_tracelens(path: Path) -> ProblemSet:
    """Reads TraceLens' GEMM.csv."""
    header = _tracelens_header(streams.head(path))
    assert header
    table = tables.from_text(streams.read_text(path), header)
    columns = {plain(n).removeprefix("param_"): cells for n, cells in table.text_columns.items()}
    builder = ProblemSetBuilder(list(table.errors), list(table.notes))
    for index, place in enumerate(table.places):
        row = {name: cells[index] for name, cells in columns.items()}
        with builder.reading(place.removesuffix(": ")):
            types = re.findall(r"'(?:c10::)?([^']+)'", row.get("dtype_a_b", "")) or ["", ""]
            a, b = ([*map(int, re.findall("[0-9]+", row.get(f"stride_{x}", "")))] for x in "ab")
            m, n, k = (integer_in(row, name) for name in "mnk")
            dtype = pair_type(canonical_dtype(types[0]), canonical_dtype(types[-1]))
            layout = layout_of_strides(a, b) if len(a) > 1 < len(b) else ""
            problem = gemm(m, n, k, integer_in(row, "b", 1), dtype, layout)
            bias = {"bias": row.get("bias", ""), "bias_type": types[0]}
            builder.add(as_called(problem, bias), integer_in(row, "name_count"))
    return builder.build()


READERS = WorkloadReaders(
    files=(WholeFileReader(_is_trace, _read_trace), WholeFileReader(_is_tracelens, _read_tracelens))
)
