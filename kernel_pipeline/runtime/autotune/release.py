"""Triton's release. Unlike the tuner's other modules, this can be imported beside any."""

import re

import triton


def running_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", triton.__version__)[:2]))
