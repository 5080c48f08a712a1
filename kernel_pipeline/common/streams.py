"""A file's content as UTF-8, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from kernel_pipeline.common import limits
from kernel_pipeline.common.files import stored_hash
from kernel_pipeline.runtime.errors import PipelineError, Unreadable

CHUNK_BYTES = 8 * limits.MIB
_HEAD_BYTES = 256 * 1024
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 give theirs no number
            raise Unreadable(f"cannot be read: {error.strerror}") from None
        raise PipelineError(f"cannot be read: damaged compressed data ({error})") from None


def content_hash(path: Path) -> str:
    """The same for a file and its compressed copy."""
    content = hashlib.sha256()
    try:
        for chunk in decompressed(path):
            content.update(chunk)
    except Unreadable:
        raise
    except PipelineError:  # reading it will give the cause
        return stored_hash(path)
    return content.hexdigest()


def utf8_chunks(path: Path, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Chunks that may end in the middle of a line. Lines end in LF."""
    decoder, held = None, b""
    for index, chunk in enumerate(decompressed(path, size)):
        if index == 0:
            encoding = _wide_encoding(chunk)
            decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
        chunk = held + (decoder.decode(chunk).encode() if decoder else chunk)
        held = b""
        if b"\r" in chunk:
            if chunk.endswith(b"\r"):  # its LF may open the next chunk
                chunk, held = chunk[:-1], b"\r"
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield chunk
    if held:
        yield b"\n"


def line_chunks(path: Path) -> Iterator[bytes]:
    """Chunks of whole lines. Only the last can lack its newline."""
    rest = b""
    for chunk in utf8_chunks(path):
        text = rest + chunk
        end = _record_end(text)
        rest = text[end:]
        if len(rest) > limits.MAX_LINE_BYTES:
            raise PipelineError(f"a line is longer than {limits.MAX_LINE_BYTES // limits.MIB} MiB")
        if end:
            yield valid_utf8(text[:end])
    if rest:
        yield valid_utf8(rest)


def whole(path: Path, *, as_text: bool = True) -> bytearray:
    content = bytearray()
    too_large = PipelineError(f"larger than {limits.MAX_WHOLE_BYTES // limits.GIB} GiB: split it")
    if path.stat().st_size > limits.MAX_WHOLE_BYTES:
        raise too_large
    for chunk in utf8_chunks(path) if as_text else decompressed(path):
        content += chunk
        if len(content) > limits.MAX_WHOLE_BYTES:
            raise too_large
    return content


def head(path: Path) -> str:
    """The start of the file, by which its format is recognised."""
    return valid_utf8(next(utf8_chunks(path, _HEAD_BYTES), b"")).decode()


def valid_utf8(text: bytes) -> bytes:
    """Bytes that are not UTF-8 are taken as Windows-1252, which is what Excel writes."""
    return text if text.isascii() else text.decode("utf-8", "windows_fallback").encode()


def _windows_fallback(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows_fallback", _windows_fallback)


def _record_end(text: bytes) -> int:
    """The end of the last line that does not stop inside a quoted cell."""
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


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:64:2], start[1:64:2]
    if odd and not any(odd) and all(even):
        return "utf-16-le"
    return "utf-16-be" if odd and not any(even) and all(odd) else None


def _check_size(expanded: int, stored: int) -> None:
    if expanded > limits.MAX_STREAMED_BYTES:
        raise PipelineError(f"larger than {limits.MAX_STREAMED_BYTES // limits.GIB} GiB: split it")
    if expanded > max(limits.FREE_EXPANSION_BYTES, limits.MAX_EXPANSION * stored):
        raise PipelineError(
            f"expands more than {limits.MAX_EXPANSION} times, which real timings do not; "
            "if it is sound, decompress it first"
        )
