import gzip
import struct
import zlib
from compression import zstd

import pandas as pd
import pytest

import carvejax as cj

BGZF_HEADER = bytes.fromhex("1f8b08040000000000ff060042430200")


def compress_bgzf_block(data):
    deflated = zlib.compress(data, wbits=-15)
    trailer = struct.pack("<II", zlib.crc32(data), len(data))
    return BGZF_HEADER + struct.pack("<H", len(deflated) + 25) + deflated + trailer


def compress_bgzf(data):
    return b"".join(
        compress_bgzf_block(data[start : start + 60_000]) for start in range(0, len(data), 60_000)
    )


@pytest.fixture(scope="module")
def content(study):
    """The replication, followed by more rows than the detection of the layout reads."""
    padding = "".join(f"5\t{index}\tA\tG\t0.2\tv{index}\t0.001\t0.02\tgene\n" for index in range(1, 32_000))
    return (study[1].assign(gene="Zoë").to_csv(sep="\t", index=False) + padding).encode()


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("b.zst", zstd.compress),
        ("b.bgz", lambda data: compress_bgzf(data) + compress_bgzf_block(b"")),
        ("utf16.txt", lambda data: data.decode().encode("utf-16")),
        ("cp1252.txt.gz", lambda data: gzip.compress(data.decode().encode("cp1252"), 1)),
    ],
)
def test_compression_and_encoding_leave_result_unchanged(study, expected, content, tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(content))
    actual = cj.carve_gwas(study[0], tmp_path / name).variants
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("b.gz", lambda data: gzip.compress(data, 0).replace(b"v31900", b"v31901"), "CRC check failed"),
        ("b.gz", lambda data: gzip.compress(data, 1)[:-9], "(ended before|Unexpected end)"),
        ("b.zst", lambda data: zstd.compress(data)[:-9], "ended before"),
        ("b.bgz", compress_bgzf, "no end-of-file block"),
        ("b.tsv", lambda data: data.replace(b"gene\n5\t31900", b'"gene\n5\t31900'), "unclosed quote"),
        ("b.tsv", lambda data: data.replace(b"\tv3190", b'\t"v3190'), "unclosed quote"),
        ("b.tsv", lambda data: data[:-12], "do not match the header"),
    ],
)
def test_damaged_file_is_rejected(study, content, tmp_path, name, damage, message):
    (tmp_path / name).write_bytes(damage(content))
    with pytest.raises(cj.InputError, match=f"{name}: .*{message}"):
        cj.carve_gwas(study[0], tmp_path / name)
