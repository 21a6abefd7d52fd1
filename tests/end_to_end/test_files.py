"""Every ordinary file gives the values of a clean one, and any other a message."""

import fcntl
import json
import re
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import failure, lockstep
from sources import HOMES, assert_reads, save, write_viewer

X = np.random.default_rng(0).integers(0, 100, (37, 6))
NEWER = {"libver": ("v110", "v110")}


def create(path, hdf5_type, shape, data=None, creation=None):
    """For what h5py's own types cannot say."""
    with h5py.File(path, "a") as file:
        space = h5py.h5s.create_simple(shape)
        dataset = h5py.h5d.create(file.id, b"x", hdf5_type, space, creation)
        if data is not None:
            memory_type = hdf5_type if data.itemsize == 1 else None
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, data, memory_type)
    return f"{path}:/x"


def virtual(path, sources, rows):
    layout = h5py.VirtualLayout((len(sources) * rows, 6), "f4")
    for i, source in enumerate(sources):
        layout[i * rows : (i + 1) * rows] = h5py.VirtualSource(source, "x", (rows, 6))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return f"{path}:/x"


def layouts():
    ragged = {"chunks": (5, 4), "compression": "gzip"}
    yield "gzip", save("gzip.h5", X, **ragged, shuffle=True, fletcher32=True), X
    yield "odd bytes", save("odd.h5", X.astype("u1"), chunks=(5, 3), fletcher32=True), X
    yield "big-endian", save("big.h5", X.astype(">f4"), **ragged, shuffle=True), X
    yield "half", save("half.h5", (X / 4).astype(">f2"), **ragged), X / 4
    yield "long double", save("long.h5", X.astype("g"), **ragged), X
    yield "lzf", save("lzf.h5", X, chunks=(16, 6), compression="lzf", shuffle=True), X
    noise = np.random.default_rng(1).random(X.shape)
    yield "lzf that is skipped", save("noise.h5", noise, chunks=(2, 6), compression="lzf"), noise
    yield "lzf within hdf5", save("both.h5", X // 50, scaleoffset=0, compression="lzf"), X // 50
    yield "szip", save("szip.h5", X.astype("i4"), chunks=(8, 6), compression="szip"), X
    yield "plain chunks", save("chunks.h5", X, chunks=(1, 6), maxshape=(None, 6)), X
    for i, shape in enumerate([(None, 6), (37, None), (None, None), (37, 6)]):
        yield f"index {i}", save(f"index{i}.h5", X, file=NEWER, maxshape=shape, **ragged), X
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    yield "compact", create("compact.h5", h5py.h5t.STD_I16BE, X.shape, X, compact), X
    yield "external", save("external.h5", X, external=str(Path("raw").resolve())), X
    yield (
        "never written",
        save("blank.h5", None, shape=(37, 2), dtype="i2", fillvalue=7),
        X[:, :2] * 0 + 7,
    )
    source = save("sparse.h5", None, shape=X.shape, dtype="f4", fillvalue=7, **ragged)
    with h5py.File("sparse.h5", "a") as file:
        file["x"][:8] = X[:8]
    yield "partly written", source, np.where(np.arange(37)[:, None] < 8, X, 7)
    matlab = save(
        "m.mat", X.T * 1.0, attrs={"MATLAB_class": b"double"}, file={"userblock_size": 512}
    )
    yield "matlab", {"source": matlab, "example_axis": -1}, X
    save("far/away.h5", X)
    with h5py.File("links.h5", "w") as file:
        file["out"], file["x"] = h5py.ExternalLink("far/away.h5", "/x"), h5py.SoftLink("/out")
    yield "links", "links.h5:/x", X
    yield "virtual", virtual("far/view.h5", ["../lzf.h5"], 37), X


def types():
    narrow = h5py.h5t.STD_I32LE.copy()
    narrow.set_size(3)
    yield "24 bits", create("narrow.h5", narrow, X.shape, X - 50), X - 50
    yield "bitfield", create("bits.h5", h5py.h5t.STD_B8LE, X.shape, (X % 2).astype("u1")), X % 2
    with h5py.File("arrays.h5", "w") as file:
        file.create_dataset("x", (37, 2), (">i2", (3,)), compression="gzip")[...] = X.reshape(
            37, 2, 3
        )
    yield "array type", "arrays.h5:/x", X.reshape(37, 2, 3)
    yield (
        "its columns",
        {"source": "arrays.h5:/x", "columns": [2, 0]},
        X.reshape(37, 2, 3)[..., [2, 0]],
    )
    kinds = [("pt", ">f2"), ("hits", "u4", (2,)), ("tag", "?"), ("id", ">i8")]
    values = np.c_[X[:, 0] / 2, X[:, 1:3], X[:, 3] > 50, X[:, 4] + 2**40]
    for name, more in {"numbers": [], "named": [("name", h5py.string_dtype())]}.items():
        table = np.array(
            [(*r[:1], r[1:3], *r[3:], *"x"[: len(more)]) for r in values], kinds + more
        )
        for layout, options in {
            "plain": {},
            "gzip": {"compression": "gzip", "shuffle": True},
        }.items():
            source = save("records.h5", table, f"{name}/{layout}", **options)
            yield (
                f"{name} {layout}",
                {"source": source, "columns": ["id", "hits", "tag"]},
                values[:, [4, 1, 2, 3]],
            )
    yield "all members", "records.h5:/numbers/gzip", values
    yield (
        "members by place",
        {"source": "records.h5:/numbers/plain", "columns": "2:"},
        values[:, 2:],
    )


def packings():
    stored, hole = (X * 600).astype("u2"), X[0, 0] == X
    attrs = {
        "_Unsigned": b"true",
        "_FillValue": np.int16(-1),
        "scale_factor": np.float32(0.25),
        "add_offset": np.float32(-3),
    }
    packed = np.where(hole, -1, stored.astype("i2")).astype("i2")
    yield (
        "packed",
        save("packed.nc", packed, attrs=attrs, compression="gzip"),
        np.where(hole, np.nan, stored / 4 - 3),
    )
    yield "unsigned", save("unsigned.nc", stored.astype("i2"), attrs={"_Unsigned": "true"}), stored
    yield "double scale", save("scale.nc", X.astype("i1"), attrs={"scale_factor": 0.1}), X * 0.1
    yield (
        "wide fill",
        save("wide.nc", X.astype("i4") + 2**30, attrs={"_FillValue": X[0, 0] + 2**30}),
        np.where(hole, np.nan, X + 2**30),
    )
    for name, fill in {"missing_value": -999.9, "DIMENSION_LIST": 9.969209968386869e36}.items():
        source = save(f"{name}.nc", np.where(hole, fill, X).astype("f4"), attrs={name: -999.9})
        yield name, source, np.where(hole, np.nan, X)


@pytest.mark.parametrize("home", HOMES)
def test_stored_forms(home):
    forms = {name: form for kind in (layouts, types, packings) for name, *form in kind()}
    assert_reads(forms, *HOMES[home])


def test_files_that_another_process_has_locked():
    """HDF5 fails to lock these just as it does on a file system without locks."""
    save("a.h5", X, compression="gzip")
    with h5py.File("link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("a.h5", "/x")
    virtual("view.h5", ["a.h5"], 37)
    names = ["a.h5", "link.h5", "view.h5"]
    with Path(names[0]).open() as a, Path(names[1]).open() as b, Path(names[2]).open() as c:
        for file in (a, b, c):
            fcntl.flock(file, fcntl.LOCK_EX)
        assert_reads({name[:-3]: (f"{name}:/x", X) for name in names})


def damaged(**filters):
    source = save("bad.h5", X, chunks=(8, 6), **filters)
    with h5py.File("bad.h5", "a") as file:
        _, stored = file["x"].id.read_direct_chunk((8, 0))
        file["x"].id.write_direct_chunk((8, 0), stored[:20] + bytes([stored[20] ^ 1]) + stored[21:])
    return source


def written(content):
    Path("it's.h5").write_bytes(content)
    return "it's.h5:/x"


def broken_link():
    with h5py.File("bad.h5", "w") as file:
        file["x"] = h5py.ExternalLink("gone.h5", "/x")
    return "bad.h5:/x"


def short_chunk():
    source = save("bad.h5", X, chunks=(8, 6), compression="gzip")
    with h5py.File("bad.h5", "a") as file:
        file["x"].id.write_direct_chunk((8, 0), zlib.compress(b"short"))
    return source


RECORDS = np.zeros(3, [("pt", "f4"), ("name", "S4")])
REFUSALS = {
    "filter plugin zfp; set HDF5_PLUGIN_PATH": lambda: save(
        "a.h5", None, shape=(3, 2), dtype="f4", compression=32013, allow_unknown_filter=True
    ),
    "holds ragged rows": lambda: save("a.h5", None, shape=(3,), dtype=h5py.vlen_dtype("i4")),
    "holds strings": lambda: save("a.mat", X.astype("u2"), attrs={"MATLAB_class": b"char"}),
    "has strings in its member 'name'": lambda: save("a.h5", RECORDS),
    "no member 'pT'; did you mean 'pt'?": lambda: {
        "source": save("a.h5", RECORDS),
        "columns": "pT",
    },
    "'scale_factor' that is not one number": lambda: save(
        "a.nc", X, attrs={"scale_factor": [1, 2]}
    ),
    "does not fit a signed": lambda: {
        "source": save("a.h5", np.full((3, 2), 2**63, "u8")),
        "subtract": 1,
    },
    "`save` it with -v7.3": lambda: written(b"MATLAB 5.0 MAT-file" + bytes(200)),
    "it'\\''s.h5'`": lambda: written(b"\x1f\x8b" + bytes(200)),
    "lockstep import npy": lambda: written(b"\x93NUMPY" + bytes(200)),
    "bad.h5:/x is a link to gone.h5:/": broken_link,
    "gone.h5:/x, which cannot be opened": lambda: broken_link().replace("/x", "/*/data"),
    "/g is a group, not a dataset; it has /g/x": lambda: save("a.h5", X, "g/x")[:-2],
    "lacks a source: cannot open": lambda: virtual("view.h5", ["gone.h5"], 37),
    "cannot read rows 8:16 of": lambda: damaged(compression="gzip"),
    "is damaged": short_chunk,
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal(cause):
    write_viewer({"x": REFUSALS[cause]()})
    assert cause in failure("train", "job.yaml")


def test_a_wrong_checksum_is_refused():
    """The reason is in the words of HDF5's version."""
    write_viewer({"x": damaged(fletcher32=True)})
    message = failure("train", "job.yaml")
    assert re.search("bad.h5:/x: (data error detected by Fletcher32|filter returned fail)", message)


def test_summary():
    save("a.h5", X.astype(">i2"), "g/é\n", chunks=(5, 4), compression="lzf", shuffle=True)
    save("a.h5", RECORDS, "records")
    save("a.h5", 1.5, "g/scalar")
    found = json.loads(lockstep("summary", "a.h5", "--json").stdout)["datasets"]
    keys = ["path", "shape", "type", "layout", "chunk", "filters", "columns"]
    assert [[dataset[key] for key in keys] for dataset in found] == [
        ["/g/scalar", [], "f64", "contiguous", None, [], []],
        ["/g/é\n", [37, 6], "i16", "chunked", [5, 4], ["shuffle", "lzf"], []],
        ["/records", [3], "record", "contiguous", None, [], ["pt", "name"]],
    ]
    assert [bool(dataset["problem"]) for dataset in found] == [False, False, True]
    _, line = lockstep("summary", "a.h5:/g").stdout.splitlines()
    assert line.startswith("/g/é\\x0a")
    assert line.endswith("chunks of [5, 4], shuffle, lzf")
    assert "did you mean '/records'" in failure("summary", "a.h5:/record")


def test_summary_shows_classes_and_any_name_safely():
    with h5py.File("a.h5", "w") as file:
        for name in ("ee", "éé", "\x9b", b"\xff\xed\xa0\x80"):
            file[name] = [[0]]
        file["ee"].attrs["classes"] = ["cat", "dog"]
        file["éé"].attrs["classes of kind"] = ["\x1b"]
    found = json.loads(lockstep("summary", "a.h5", "--json").stdout)["datasets"]
    assert {dataset["path"]: dataset["classes"] for dataset in found} == {
        "/ee": [{"column": None, "names": ["cat", "dog"]}],
        "/éé": [{"column": "kind", "names": ["\x1b"]}],
        "/\x9b": [],
        "/" + "\ufffd" * 4: [],
    }
    said = [lockstep("summary", f"a.h5:/{name}").stdout for name in ("ee", "éé", "\x9b")]
    assert len({text.index("[1, 1]") for text in said}) == 1
    assert said[0].endswith("\n    classes: cat, dog\n")
    assert said[1].endswith("\n    classes of kind: \\x1b\n")
    assert said[2].startswith("/\\xc2\\x9b ")
