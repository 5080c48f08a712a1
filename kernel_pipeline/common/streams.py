"""Reads a user's file as bytes, text or JSON, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from pydantic_core import from_json

from kernel_pipeline.common import limits
from kernel_pipeline.common.files import file_hash
from kernel_pipeline.runtime.errors import PipelineError, Unreadable

CHUNK_BYTES = 8 * limits.MIB
_HEAD_BYTES = 256 * 1024
# Python decodes a byte that is no UTF-8 to a lone surrogate. Excel means Windows-1252 by it.
_WINDOWS_1252 = {0xDC00 + b: bytes([b]).decode("cp1252", "replace") for b in range(0x80, 0x100)}
_SURROGATE = re.compile("[\udc80-\udcff]")
_PLAIN_CAUSES = {"EOF": "the file is cut off", "recursion": "it is nested too deep"}


def decompressed(path: Path, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    total = 0
    try:
        with path.open("rb") as stored:
            magic = stored.peek(4)[:4]
            stream: io.BufferedIOBase = stored
            if magic[:2] == b"\x1f\x8b":
                stream = gzip.GzipFile(fileobj=stored)
            if magic[:3] == b"BZh" and magic[3:].isdigit():
                stream = bz2.BZ2File(stored)
            while chunk := stream.read(size):
                total += len(chunk)
                _check_size(total, stored.tell())
                yield chunk
    except EOFError:
        raise PipelineError("the compressed data ends early: the file is cut off") from None
    except (OSError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:  # gzip's and bz2's errors have no errno
            raise Unreadable(f"cannot be read: {error.strerror}") from None
        raise PipelineError(f"cannot be read: damaged compressed data ({error})") from None


def content_hash(path: Path) -> str:
    """Hashes a file's content, so that a compressed copy has the same hash."""
    content = hashlib.sha256()
    try:
        for chunk in decompressed(path):
            content.update(chunk)
    except Unreadable:
        raise
    except PipelineError:  # reading it will give the cause
        return file_hash(path)
    return content.hexdigest()


def utf8_chunks(path: Path, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Yields the text as UTF-8 with LF line ends. A chunk may end in the middle of a line."""
    chunks = decompressed(path, size)
    first = next(chunks, b"")
    # A log that was emptied while it was being written opens with zeros, in any encoding.
    encoding = json.detect_encoding(first if any(first[:4]) else b"")
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    for chunk in chain([first], chunks):
        is_plain = encoding == "utf-8" and chunk.isascii() and b"\r" not in chunk
        is_ready = is_plain and decoder.getstate() == (b"", 0)  # this spares two copies
        yield chunk if is_ready else _as_utf8(decoder.decode(chunk))
    # A file that is cut off may end in half a character.
    yield _as_utf8(decoder.decode(b"", final=True).removesuffix("\ufffd"))


def line_chunks(path: Path) -> Iterator[bytes]:
    """Yields the text in chunks of complete lines. Only the last can lack its newline."""
    rest = b""
    for chunk in utf8_chunks(path):
        text = rest + chunk
        end = _record_end(text)
        rest = text[end:]
        if len(rest) > limits.MAX_LINE_BYTES:
            raise PipelineError(f"a line is longer than {limits.MAX_LINE_BYTES // limits.MIB} MiB")
        if end:
            yield text[:end]
    if rest:
        yield rest


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Streams a log's lines, each with its newline. Only the last can lack it."""
    lines = (line.decode() for chunk in line_chunks(path) for line in io.BytesIO(chunk))
    return enumerate(lines, 1)


def read_whole(path: Path, *, as_text: bool = True) -> bytes:
    """Reads all of a file into memory: its text as UTF-8, or else its bytes."""
    content = io.BytesIO()
    too_large = PipelineError(f"larger than {limits.MAX_WHOLE_BYTES // limits.GIB} GiB: split it")
    if path.stat().st_size > limits.MAX_WHOLE_BYTES:
        raise too_large
    for chunk in utf8_chunks(path) if as_text else decompressed(path):
        content.write(chunk)
        if content.tell() > limits.MAX_WHOLE_BYTES:
            raise too_large
    return content.getvalue()


def read_text(path: Path) -> str:
    return read_whole(path).decode()


def head(path: Path) -> str:
    """Reads the start of a file, by which its format is recognised."""
    return next(utf8_chunks(path, _HEAD_BYTES)).decode()


def _as_utf8(text: str) -> bytes:
    if not text.isascii():
        text = _SURROGATE.sub(lambda stray: _WINDOWS_1252[ord(stray[0])], text)
    return text.encode()


def _record_end(text: bytes) -> int:
    """Finds the end of the last line that does not stop inside a quoted cell."""
    last = end = text.rfind(b"\n") + 1
    if b'"' not in text:
        return last
    quotes = text.count(b'"', 0, end)
    for _ in range(limits.MAX_CELL_LINES):
        if quotes % 2 == 0 or end == 0:
            return end or last
        earlier = text.rfind(b"\n", 0, end - 1) + 1
        quotes -= text.count(b'"', earlier, end)
        end = earlier
    return last  # a stray quote


def _check_size(expanded: int, stored: int) -> None:
    if expanded > limits.MAX_STREAMED_BYTES:
        raise PipelineError(f"larger than {limits.MAX_STREAMED_BYTES // limits.GIB} GiB: split it")
    if expanded > max(limits.FREE_EXPANSION_BYTES, limits.MAX_EXPANSION * stored):
        raise PipelineError(
            f"expands more than {limits.MAX_EXPANSION} times, which real timings do not; "
            "if it is sound, decompress it first"
        )


def read_json(path: Path, shape: Any = Any) -> Any:
    """Reads a file into `shape`. NaN and Infinity, which Python writes, are allowed."""
    content = read_whole(path)
    if shape is not Any:
        # Thrice as fast, since it makes no dicts. It takes no NaN, and gives no line for a fault.
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(content, type=shape, strict=False)
    try:
        document = from_json(content, allow_inf_nan=True)
    except ValueError as error:
        cause, _, position = str(error).rpartition(" at ")
        cause = _PLAIN_CAUSES.get(cause.partition(" ")[0], cause)
        raise PipelineError(f"{position}: not valid JSON: {cause}") from None
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        raise PipelineError(f"unexpected JSON content: {error}") from None
