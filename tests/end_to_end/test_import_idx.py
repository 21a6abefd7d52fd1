"""import idx copies exactly, and a failure leaves the destination as it was."""

import gzip
import resource
from pathlib import Path

import numpy as np
import pytest

from harness import BINARY, assert_same_bits, failure, lockstep, read_hdf5, snapshot, write_hdf5

TYPE_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


def random_array(shape, dtype="u1"):
    return np.random.default_rng(shape).uniform(-1e9, 1e9, shape).astype("i4").astype(dtype)


def idx(array):
    header = bytes([0, 0, TYPE_CODES[array.dtype.str[1:]], array.ndim])
    elements = array.astype(array.dtype.newbyteorder(">"))
    return header + np.array(array.shape, ">u4").tobytes() + elements.tobytes()


def import_words(*contents, to="out.h5:/group/data"):
    names = [f"source{number}" for number in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        Path(name).write_bytes(content)
    return ["import", "idx", *names, "--to", to]


IMAGES = random_array((7, 3, 4))
SOUND = idx(IMAGES)
ZIPPED = gzip.compress(SOUND, mtime=0)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", TYPE_CODES)
def test_every_type(dtype, pack):
    array = random_array((7, 3, 4), dtype)
    lockstep(*import_words(pack(idx(array))))
    assert_same_bits(read_hdf5("out.h5"), {"group/data": array})


@pytest.mark.parametrize("shape", [(300,), (1, 1), (1100, 1000), (2, 1_100_000)])
def test_shapes_smaller_and_larger_than_a_block(shape):
    array = random_array(shape, "i4")
    lockstep(*import_words(idx(array)))
    assert_same_bits(read_hdf5("out.h5"), {"group/data": array})


@pytest.mark.parametrize("ranks", [None, 2])
def test_sources_are_joined_and_added_to_what_the_file_has(ranks):
    more, labels = random_array((2, 3, 4)), np.arange(9)
    write_hdf5("out.h5", {"group/labels": labels})
    lockstep(*import_words(ZIPPED, idx(IMAGES[:0]), idx(more)), ranks=ranks)
    want = {"group/labels": labels, "group/data": np.concatenate([IMAGES, more])}
    assert_same_bits(read_hdf5("out.h5"), want)


BAD_SOURCES = {
    "empty": (b"", "is not an idx file"),
    "text": (b"label,pixel0\n", "is not an idx file"),
    "unknown type": (b"\0\0\x0a" + SOUND[3:], "is not an idx file"),
    "cut in the header": (SOUND[:9], "is truncated"),
    "cut in the data": (SOUND[:-1], "is truncated"),
    "gzip cut in the data": (ZIPPED[:-30], "is truncated"),
    "gzip cut in the trailer": (ZIPPED[:-3], "is truncated"),
    "gzip with a wrong checksum": (ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], "is damaged"),
    "too long": (SOUND + b"\0", "goes on after"),
    "absurd shape": (SOUND[:4] + b"\xff" * 12, "claims the shape"),
    "another shape": (idx(IMAGES[:, :2]), "holds examples of u8 [2, 4]"),
    "another type": (idx(IMAGES.astype("f4")), "holds examples of f32"),
}


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("content", "cause"), BAD_SOURCES.values(), ids=BAD_SOURCES)
def test_bad_source_is_named_and_nothing_changes(content, cause, exists):
    if exists:
        write_hdf5("out.h5", {"labels": np.arange(9)})
    words = import_words(SOUND, content)
    before = snapshot(".")
    assert f"source1 {cause}" in failure(*words)
    assert snapshot(".") == before


@pytest.mark.parametrize(
    ("to", "cause"),
    [
        ("out.h5:/labels", "has /labels already"),
        ("out.h5:/labels/data", "/labels/data"),
        ("out.h5", "FILE:/dataset"),
        ("out.h5:/", "FILE:/dataset"),
        ("source0:/data", "source0"),
        ("absent/out.h5:/data", "absent/out.h5"),
    ],
)
def test_bad_destination_is_named_and_nothing_changes(to, cause):
    write_hdf5("out.h5", {"labels": np.arange(9)})
    words = import_words(SOUND, to=to)
    before = snapshot(".")
    assert cause in failure(*words)
    assert snapshot(".") == before


def test_a_header_that_claims_terabytes_is_refused_at_once():
    Path("big.idx").write_bytes(bytes.fromhex("00000e02 00001000 7fffffff"))
    assert "is truncated" in failure("import", "idx", "big.idx", "--to", "big.h5:/x")


def test_the_most_that_gzip_can_pack_is_not_taken_for_truncated():
    Path("zeros.gz").write_bytes(gzip.compress(bytes.fromhex("00000801 04000000") + bytes(2**26)))
    lockstep("import", "idx", "zeros.gz", "--to", "zeros.h5:/x")
    assert read_hdf5("zeros.h5")["x"].shape == (2**26,)


def test_no_examples_take_no_memory():
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))

    if b"__asan_init" in BINARY.read_bytes():
        pytest.skip("ASan cannot start with a limit on memory")
    Path("none.idx").write_bytes(bytes.fromhex("00000e02 00000000 7fffffff"))
    lockstep("import", "idx", "none.idx", "--to", "none.h5:/x", preexec_fn=limit_memory)
    assert read_hdf5("none.h5")["x"].shape == (0, 2**31 - 1)
