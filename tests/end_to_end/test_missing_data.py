"""What a file lacks is never read as numbers, nor is a file that changes under a run."""

import os
import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import ENDLESS, finished, only_error, sets, training, write_job
from sources import HOMES, assert_reads, refusal, save

X = np.arange(1.0, 25).reshape(8, 3)
NAN = np.nan
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


def variable(name, dtype, values, fill=None, **attrs):
    with h5py.File("a.nc", "a") as file:
        file.attrs["_NCProperties"] = b"version=2"
    return save("a.nc", np.array(values, dtype), name, attrs, fillvalue=fill)


def test_missing_values_are_those_of_netcdf4_python():
    cases = {
        name: (variable(name, name, [1, fill, 2], np.array(fill, name)), [1, NAN, 2])
        for name, fill in DEFAULT_FILLS.items()
    }
    signed = {"_Unsigned": "true", "valid_range": np.int8([1, -6])}
    for name, arguments, attrs, values in [
        ("bytes", ("u1", [1, 255, 2], 255), {}, [1, 255, 2]),
        ("unsigned fill", ("i2", [-1, -32767, 2]), {"_Unsigned": "true"}, [65535, NAN, 2]),
        ("own fill", ("i2", [1, -32767, 2]), {"_FillValue": np.int16(2)}, [1, -32767, NAN]),
        ("several", ("i2", [-9, 3, -8]), {"missing_value": [-9, -8]}, [NAN, 3, NAN]),
        ("beside default", ("i2", [-9, 3, -32767]), {"missing_value": -9}, [NAN, 3, NAN]),
        ("max", ("f4", [0.1, 0.2, -7]), {"valid_max": 0.1}, [np.float32(0.1), NAN, -7]),
        ("range wins", ("f8", [0, 5, 9]), {"valid_range": [0, 5], "valid_min": 3}, [0, 5, NAN]),
        ("stored", ("i2", [4, 6, 2]), {"valid_max": 5, "scale_factor": 10.0}, [40, NAN, 20]),
        ("unsigned", ("i1", [-6, -5, 0]), signed, [250, NAN, NAN]),
    ]:
        cases[name] = variable(name, *arguments, **attrs), values
    long = variable("long", "i8", [2**62 + 1, 2**62 + 2, 2**62 + 3])
    cases |= {
        "subtracted first": ({"source": long, "subtract": 2**62}, [1, 2, 3]),
        "not netcdf": (save("a.h5", np.uint16([1, 65535, 2])), [1, 65535, 2]),
        "kept fill": ({"source": "a.nc:/u2", "ignore": "integer_fill"}, [1, 65535, 2]),
        "kept range": ({"source": "a.nc:/stored", "ignore": "valid_range"}, [40, 60, 20]),
    }
    seen = {name: (source, np.array(values, "f8")) for name, (source, values) in cases.items()}
    assert_reads(seen)


UNUSABLE = [
    {"missing_value": "-999"},
    {"missing_value": 1e20},
    {"_FillValue": [1, 2]},
    {"valid_range": [0, 1, 2]},
    {"valid_range": [9, 0]},
    {"valid_min": 180.5},
]


def test_attributes_that_cannot_be_used():
    forms = {}
    for i, attrs in enumerate(UNUSABLE):
        source = variable(f"v{i}", "i2", [1, 2], **attrs)
        assert f"has an attribute '{next(iter(attrs))}' that is not" in refusal({"x": source})
        forms[f"x{i}"] = {"source": source, "ignore": "unusable_attributes"}, np.array([1, 2])
    assert_reads(forms)


def half_written():
    source = save("half.h5", None, shape=X.shape, dtype="f8", chunks=(2, 3))
    with h5py.File("half.h5", "a") as file:
        file["x"][:4] = X[:4]
    return source


def never_filled():
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    creation.set_fill_value(np.array(7.0))
    creation.set_chunk((2, 3))
    creation.set_deflate()
    with h5py.File("never.h5", "w") as file:
        space = h5py.h5s.create_simple(X.shape)
        h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F64LE, space, creation)
        file["x"][:4] = X[:4]
    return "never.h5:/x"


def virtual(path, *parts, shape=X.shape, **options):
    """Each part is an index, and the file whose /x goes there."""
    layout = h5py.VirtualLayout(shape, "f8")
    for index, file in parts:
        layout[index] = h5py.VirtualSource(file, "x", np.empty(shape)[index].shape)[:]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout, **options)
    return f"{path}:/x"


def over(source, path="view.h5"):
    return virtual(path, (np.s_[:], source.removesuffix(":/x")))


def numbered_sources(*blocks):
    """One mapping with %b in its file's name."""
    for block in blocks:
        save(f"block{block}.h5", X[2 * block : 2 * block + 2])
    space = h5py.h5s.create_simple((0, 3), (h5py.h5s.UNLIMITED, 3))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (2, 1), (2, 3))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, b"block%b.h5", b"x", h5py.h5s.create_simple((2, 3)))
    with h5py.File("blocks.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F64LE, space, creation)
    return "blocks.h5:/x"


def top_half(**options):
    save("top.h5", X[:4])
    return virtual("top-view.h5", (np.s_[:4], "top.h5"), **options)


def truncated_external():
    source = save("a.h5", X, external=[("first.raw", 16, X.nbytes // 2), ("last.raw", 0, X.nbytes)])
    Path("last.raw").write_bytes(Path("last.raw").read_bytes()[:-1])
    return source


NO_DATA = {
    "external file last.raw is missing or too short": truncated_external,
    "first such chunk is at row 4": half_written,
    "never written, and no fill value": never_filled,
    "it has no storage": lambda: save("a.h5", None, shape=X.shape, dtype="f4"),
    "no source is mapped": top_half,
    "in its source": lambda: over(half_written()),
    "gone.h5: No such file": lambda: over(over(over("gone.h5", "a.h5"), "b.h5")),
    "block2.h5: No such file": lambda: numbered_sources(0, 1, 3),
    "its source short.h5": lambda: over(save("short.h5", X[:5])),
    "nest more than": lambda: over(over("view.h5", "a.h5")),
    "placeholder for a MATLAB": lambda: save("a.mat", X, attrs={"MATLAB_class": b"string"}),
    "placeholder for a netCDF dimension": lambda: save(
        "a.nc", X[:, 0], attrs={"NAME": b"This is a netCDF dimension but not a netCDF variable. 8"}
    ),
}


@pytest.mark.parametrize("cause", NO_DATA)
def test_no_data(cause):
    assert cause in refusal({"x": NO_DATA[cause]()})


def test_the_whole_rows_of_a_truncated_external_file(monkeypatch):
    source = truncated_external()
    Path("raw").mkdir()
    for name in ("first.raw", "last.raw"):
        Path(name).rename(Path("raw", name))
    monkeypatch.setenv("HDF5_EXTFILE_PREFIX", "${ORIGIN}/raw")
    assert_reads({"x": ({"source": source, "rows": "0:7"}, X[:7])})


@pytest.mark.parametrize("home", ["memory", "file"])
def test_gaps_that_the_job_or_the_file_accounts_for(home):
    top = np.arange(8)[:, None] < 4
    forms = {
        "rows": ({"source": [save("a.h5", X[4:]), half_written()], "rows": ":8"}, np.roll(X, 4, 0)),
        "sparse": ({"source": never_filled(), "sparse": True}, X * top),
        "filled": (top_half(fillvalue=NAN), np.where(top, X, NAN)),
        "blocks": (numbered_sources(0, 1, 2, 3), X),
        "nested": (over(over(save("whole.h5", X), "inner.h5")), X),
    }
    assert_reads(forms, *HOMES[home])


def replace(path):
    shutil.copy(path, "draft")
    Path("draft").rename(path)


def overwrite(path):
    with h5py.File(path, "r+") as file:
        file["x"][0] = 0


@pytest.mark.parametrize(
    ("change", "word", "wrap"),
    [(replace, "replaced", str), (overwrite, "changed", str), (os.remove, "removed", over)],
)
def test_a_file_that_changes_under_a_run(change, word, wrap):
    write_job({"x": X, "y": np.zeros(8)}, train=ENDLESS | {"epochs": None})
    source = wrap(save("a.h5", X))
    settings = sets(f"data.train.x={source}", "data.validation=null", *HOMES["file"])
    with training("run", *settings) as process:
        change("a.h5")
        assert f"a.h5 was {word} while" in only_error(finished(process, 2))


@pytest.mark.parametrize("home", ["memory", "file"])
def test_few_descriptors_only_slow_a_run(home):
    count, limit = 28, 24
    x = np.arange(float(count**2)).reshape(count, count)
    for i in range(count):
        save(f"rows/{i}.h5", x[i : i + 1], compression="gzip" if i % 2 else None)
        save(f"column{i}.h5", x[:, i : i + 1])
    parts = [(np.s_[:, i : i + 1], f"column{i}.h5") for i in range(count)]
    by_columns = virtual("view.h5", *parts, shape=x.shape)
    nested = virtual("outer.h5", (np.s_[:], "view.h5"), shape=x.shape)
    assert_reads(
        {"shards": ("rows/*.h5:/x", x), "by columns": (by_columns, x), "nested": (nested, x)},
        *HOMES[home],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
    )
