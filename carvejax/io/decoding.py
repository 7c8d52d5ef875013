"""Decompression and decoding of a text file."""

import gzip
import io
import os
from collections.abc import Callable
from compression import zstd
from typing import IO, Any

lazy import chardet

from carvejax.errors import InputError
from carvejax.io.source import TableFile

BLOCK_SIZE = 2**20
_OPENERS: dict[str, Callable[..., IO[Any]]] = {"gzip": gzip.open, "zstd": zstd.open, "none": open}
# A table has too few words to tell one single-byte encoding from another, so Excel's Western one is offered.
_DETECTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
# The empty block that ends every bgzip file (SAM specification, section 4.1.2).
_BGZF_EOF = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def open_binary(file: TableFile) -> IO[bytes]:
    """Open `file` decompressed. A bgzip file that is cut between blocks is valid gzip, so it is checked."""
    with open(file.path, "rb") as stream:
        header = stream.read(len(_BGZF_EOF))
        if header[:4] == _BGZF_EOF[:4] and header[12:16] == _BGZF_EOF[12:16]:
            stream.seek(-len(header), os.SEEK_END)
            if stream.read() != _BGZF_EOF:
                raise InputError(
                    f"{file}: the bgzip file has no end-of-file block; copy or download it again"
                )
    return _OPENERS[file.compression](file.path, "rb")


def detect_encoding(file: TableFile, max_bytes: float = BLOCK_SIZE) -> str:
    """Return `file.encoding`, or the encoding of the first block within `max_bytes` that is not ASCII."""
    if file.encoding is not None:
        return file.encoding
    with open_binary(file) as stream:
        while stream.tell() < max_bytes and (block := stream.read(BLOCK_SIZE)):
            if not block.isascii():
                # A block that ends within a line could end within a character.
                block += stream.readline(BLOCK_SIZE) + b"\n"
                result = chardet.detect(block, max_bytes=len(block), include_encodings=_DETECTED_ENCODINGS)
                return (result["encoding"] or "utf-8").lower()
    return "utf-8"


def open_text(file: TableFile, encoding: str | None = None) -> IO[str]:
    """Open `file` without its byte-order mark. By default `encoding` is that of its first block."""
    encoding = encoding or detect_encoding(file)
    return io.TextIOWrapper(open_binary(file), "utf-8-sig" if encoding == "utf-8" else encoding)
