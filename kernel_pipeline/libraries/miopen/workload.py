"""MIOpen: MIOpenDriver commands, and the keys of a find-db."""

import re
from collections.abc import Mapping

from kernel_pipeline.libraries.miopen.timings import KEY, one_layout, problems_of_keys
from kernel_pipeline.problems.files import Lines, LogEntryReader, LogSectionReader, WorkloadReaders
from kernel_pipeline.problems.workload import (
    LoggedCall,
    ProblemSetBuilder,
    UnsupportedCall,
    convolution,
    flags_of,
    integer_in,
    transposed_convolution,
)
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.ops import CONV, CONV_AXES, DIRECTIONS
from kernel_pipeline.runtime.problems import plain_fields

_COMMAND = r"MIOpenDriver(?:\.exe)?\s+\w+\s+-"
_SEARCH = "[LogCmdFindConvolution]"
"""Comes before a command that MIOpen logs as it looks for a solver, which is no call."""
# Our field, the driver's long and short flag, and its default.
_FLAGS = (
    ("N", "batchsize", "n", 100),
    ("C", "in_channels", "c", 3),
    ("K", "out_channels", "k", 32),
    ("G", "group_count", "g", 1),
    ("Hi", "in_h", "H", 32),
    ("Wi", "in_w", "W", 32),
    ("Y", "fil_h", "y", 3),
    ("X", "fil_w", "x", 3),
    ("pad_h", "pad_h", "p", 0),
    ("pad_w", "pad_w", "q", 0),
    ("stride_h", "conv_stride_h", "u", 1),
    ("stride_w", "conv_stride_w", "v", 1),
    ("dilation_h", "dilation_h", "l", 1),
    ("dilation_w", "dilation_w", "j", 1),
)
_DEPTH_FLAGS = (
    ("Di", "in_d", "!", 32),
    ("Z", "fil_d", "@", 3),
    ("pad_d", "pad_d", "$", 0),
    ("stride_d", "conv_stride_d", "#", 1),
    ("dilation_d", "dilation_d", "^", 1),
)
_LONG = {short: long for _, long, short, _ in (*_FLAGS, *_DEPTH_FLAGS)}
_LONG |= {"F": "forw", "m": "mode", "z": "pad_mode", "_": "spatial_dim"}
_LONG |= {"I": "in_layout", "f": "fil_layout", "O": "out_layout"}
_LONG |= {"%": "trans_output_pad_d", "Y": "trans_output_pad_h", "X": "trans_output_pad_w"}
# These make it another computation than the one that its sizes describe.
_OTHER_WORK = {"U": "in_cast_type", "T": "out_cast_type", "R": "wei_cast_type", "Z": "tensor_vect"}
_LONG |= _OTHER_WORK
_DRIVERS = {"fp32": "conv", "fp16": "convfp16", "bf16": "convbfp16", "int8": "convint8"}
_KEY_LINE = re.compile(rf"(?m)^[ \t\"]*{KEY}[ \t\"]*(=|$)")


def from_command(command: str) -> list[LoggedCall]:
    """Returns a call for each direction that the command runs."""
    driver = command.split()[1]
    if not driver.startswith("conv"):
        raise UnsupportedCall(f"MIOpenDriver {driver[:40]}")
    flags = ((flag.lstrip("-"), value) for flag, value in flags_of(command).items())
    options = {_LONG.get(name, name): value for name, value in flags}
    for name in _OTHER_WORK.values():
        if options.get(name, "0") not in ("0", "-1"):
            raise UnsupportedCall(f"MIOpenDriver --{name}")
    axes = integer_in(options, "spatial_dim", 2)
    mask = integer_in(options, "forw", 0) or 7
    if axes not in (2, 3) or not 0 < mask <= 7:
        raise ValueError("spatial_dim must be 2 or 3, and forw from 0 to 7")
    flag_table = (*_FLAGS, *_DEPTH_FLAGS) if axes == 3 else _FLAGS
    fields = {name: integer_in(options, long, default) for name, long, _, default in flag_table}
    default_layout = "nchw" if axes == 2 else "ncdhw"
    layouts = (options.get(f"{tensor}_layout") or default_layout for tensor in ("in", "fil", "out"))
    layout = one_layout("-".join(layouts).lower())
    dtype = canonical_dtype(driver.removeprefix("conv") or "fp32")
    directions = [name for bit, name in enumerate(DIRECTIONS) if mask >> bit & 1]
    if options.get("mode") == "trans":
        output_pads = {
            axis: integer_in(options, f"trans_output_pad_{axis}", 0) for axis in "dhw"[-axes:]
        }
        return [
            LoggedCall(transposed_convolution(d, dtype, layout, fields, output_pads))
            for d in directions
        ]
    fields |= _padding(fields, options.get("pad_mode"))
    return [LoggedCall(convolution(direction, dtype, layout, fields)) for direction in directions]


def as_command(fields: Mapping[str, int], variant: str, dtype: str, layout: str) -> str | None:
    """The inverse of `from_command`. Returns None if the driver lacks the type or the layout."""
    if dtype not in _DRIVERS or not re.fullmatch(r"[a-z]+(-[a-z]+-[a-z]+)?", layout):
        return None
    is_3d = "d" in layout
    flags = {long: fields[name] for name, long, _, _ in (*_FLAGS, *_DEPTH_FLAGS * is_3d)}
    layouts = zip(("in", "fil", "out"), layout.upper().split("-") * 3, strict=False)
    words = [f"--{name} {value}" for name, value in flags.items()]
    words += [f"--{tensor}_layout {tensor_layout}" for tensor, tensor_layout in layouts]
    words += [f"--spatial_dim {2 + is_3d}", f"--forw {1 << list(DIRECTIONS).index(variant)}"]
    return " ".join(["MIOpenDriver", _DRIVERS[dtype], *words])


def _has_keys(head: str) -> bool:
    return bool(_KEY_LINE.search(head))


def _take_keys(lines: Lines, builder: ProblemSetBuilder) -> Lines:
    """Adds the keys of a find-db, or keys alone, and yields the other lines.

    A key counts once, however often it stands there.
    """
    keys: dict[str, int] = {}
    for number, line in lines:
        if _KEY_LINE.match(line):
            keys.setdefault(line.partition("=")[0].strip(' \t"'), number)
        elif re.match(r"\s*([0-9]+-){3}[0-9]", line):
            builder.errors.append(f"line {number} has no find-db key")
        else:
            yield number, line
    table = problems_of_keys(list(keys)).to_dict("records")
    for number, row in zip(keys.values(), map(plain_fields, table), strict=True):
        variant, dtype, layout = (row.pop(name).lower() for name in ("variant", "dtype", "layout"))
        fields = {name: row.pop(name) for name in CONV.fields if name in row}
        with builder.reading(f"line {number}"):
            builder.add(convolution(variant, canonical_dtype(dtype), layout, fields, **row))


def _padding(fields: Mapping[str, int], mode: str | None) -> dict[str, int]:
    """Returns the pads that `--pad_mode same` or `valid` puts in place of the flags' values."""
    axes = [axis_names for axis_names in CONV_AXES if axis_names[0] in fields]
    if mode not in ("same", "valid") or any(fields[f"dilation_{a}"] != 1 for _, _, a in axes):
        return {}
    pads = {}
    for size, taps, axis in axes:
        stride = max(fields[f"stride_{axis}"], 1)
        total = max(fields[taps] - (fields[size] % stride or stride), 0)
        pads[f"pad_{axis}"] = total // 2 if mode == "same" else 0
    return pads


READERS = WorkloadReaders(
    sections=(LogSectionReader(_has_keys, _take_keys),),
    entries=(LogEntryReader(_COMMAND, from_command, _SEARCH),),
)
