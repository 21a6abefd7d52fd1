"""Columns, categories and dimensions go by name, in shards, in other data and from checkpoints."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import failure, lockstep, read_hdf5, train
from sources import HOMES, assert_reads, refusal, save, save_variable, see, write_viewer

X = np.arange(12.0).reshape(4, 3)
GRID = np.arange(48.0).reshape(2, 2, 3, 4)
AXES = {"time": None, "level": [b"low", b"top"], "lat": [-0.1, 0.0, 0.1], "lon": [0, 90, 180, 270]}


def table(path, columns, **attrs):
    """X's columns are called a, b and c. Any other is -1."""
    data = np.stack([X[:, "abc".index(c)] if c in "abc" else -np.ones(4) for c in columns], 1)
    return save(path, data, attrs={"columns": list(columns), **attrs})


def records(path, members):
    data = np.zeros(4, [(member, "f4") for member in members])
    for member in members:
        data[member] = X[:, "abc".index(member)]
    return save(path, data)


def predicted(source, run="run"):
    data = source if isinstance(source, str) else json.dumps(source)
    lockstep("predict", f"{run}/latest.h5", f"--data=x={data}", "--layer=seen x", "--output=o.h5")
    return read_hdf5("o.h5")["seen x"]


def not_predicted(source):
    data = source if isinstance(source, str) else json.dumps(source)
    return failure("predict", "run/latest.h5", f"--data=x={data}", "--output=o.h5")


def stored(key, run="run"):
    return yaml.safe_load(read_hdf5(f"{run}/latest.h5")["job"])["data"]["train"]["x"][key]


def test_shards_join_by_the_names_of_their_columns():
    shards = [table("0.h5", "abc"), table("1.h5", "cdab"), records("2.h5", "bca")]
    with h5py.File("3.h5ad", "w") as file:
        file["X"], file["var/gene"] = X[:, ::-1], list("cba")
        file["var"].attrs["_index"] = "gene"
    shards.append("3.h5ad:/X")
    whole = np.tile(X, (4, 1))
    forms = {
        "all": (shards, whole),
        "range": ({"source": shards, "columns": "1:"}, whole[:, 1:]),
        "indices": ({"source": shards, "columns": [2, 0]}, whole[:, [2, 0]]),
    }
    assert_reads(forms)
    assert "4.h5:/x has no column 'b'" in refusal({"x": [shards[0], table("4.h5", "acd")]})


def test_new_data_goes_by_the_names_of_the_training_columns():
    see({"x": {"source": table("a.h5", "abc"), "columns": "1:3"}})
    assert stored("column_names") == ["b", "c"]
    for source in (
        table("fewer.h5", "cb"),
        {"source": table("more.h5", "cdab")},
        {"source": "a.h5:/x", "columns": ["c", "b"]},
        save("unnamed.h5", X),
        {"source": save("renamed.h5", X, attrs={"columns": list("pqr")}), "columns": ["q", "r"]},
    ):
        np.testing.assert_array_equal(predicted(source), X[:, 1:], str(source))
    assert "has no column 'b'" in not_predicted("renamed.h5:/x")
    assert "its `columns` take 'a'" in not_predicted({"source": "a.h5:/x", "columns": "0:2"})
    assert "'b' as column 1" in not_predicted({"source": "a.h5:/x", "columns": ["a", "b"]})


@pytest.mark.parametrize("init", ["run/latest.h5", "run.safetensors"])
def test_initial_weights_keep_their_columns_and_coordinates(init):
    first = {"x": table("a.h5", "abc"), "y": save_variable("a.nc", X, row=None, lat=[1, 2, 3])}
    see(first)
    lockstep("export", "run/latest.h5", "--output=run.safetensors")
    other = save_variable("b.nc", X[:, ::-1], row=None, lat=[3, 2, 1])
    write_viewer({"x": table("b.h5", "cab"), "y": other})
    pinned = "--set=data.train.x.column_names=[c, a, b]"
    assert "another number than" in failure("train", "job.yaml", f"--init={init}", pinned)
    train("next", f"--init={init}", "--stop-at-step=0", ranks=2)
    lockstep("predict", "next/latest.h5", "--layer=seen x", "--layer=seen y", "--output=o.h5")
    assert (
        read_hdf5("o.h5")["seen x"].tolist() == read_hdf5("o.h5")["seen y"].tolist() == X.tolist()
    )


def enum(path, codes, names, base="i2"):
    return save(path, [codes[name] for name in names], dtype=h5py.enum_dtype(codes, base))


def test_enums_join_by_name_and_keep_the_first_codes():
    gaps = {"clay": -5, "sand": 10, "silt": 300}
    first = enum("a.h5", gaps, ["silt", "clay"], ">i2")
    second = enum("b.h5", {"sand": 0, "silt": 1, "peat": 2}, ["sand", "peat", "silt"], "u1")
    assert see({"x": [first, second]})["x"].tolist() == [300, -5, 10, 301, 300]
    assert stored("classes") == gaps | {"peat": 301}
    assert predicted(second).tolist() == [10, 301, 300]
    assert "holds the class 'rock'" in not_predicted(enum("c.h5", {"rock": 0}, ["rock"]))

    see({"x": save("plain.h5", [1, 2])})
    assert predicted(first).tolist() == [300, -5]


def test_an_enum_in_a_record_goes_by_name_and_a_bool_is_a_number():
    shards = []
    for i, codes in enumerate([{"e": 0, "mu": 1}, {"mu": 0, "e": 1}]):
        kinds = [("kind", h5py.enum_dtype(codes, "u1")), ("is_isolated", "?")]
        shards.append(save(f"{i}.h5", np.array([(codes["mu"], True)], kinds)))
    assert see({"x": shards})["x"].tolist() == [[1, 1], [1, 1]]
    assert stored("classes") == {"kind": ["e", "mu"]}


def categorical(path, categories, codes, ordered=True):
    with h5py.File(path, "w") as file:
        file["obs/type/categories"], file["obs/type/codes"] = categories, np.int8(codes)
        file["obs/type"].attrs["ordered"] = ordered
    return f"{path}:/obs/type"


def test_categories_of_anndata_join_by_name():
    with h5py.File("old.h5ad", "w") as file:
        file["obs/type"], file["obs/__categories/type"] = np.int8([0]), ["T"]
        file["obs/type"].attrs["categories"] = file["obs/__categories/type"].ref
    shards = [
        categorical("a.h5ad", ["B", "T"], [1, 0]),
        categorical("b.h5ad", ["NK", "T"], [0, -1, 1]) + "/codes",
        "old.h5ad:/obs/type",
    ]
    assert see({"x": shards})["x"].tolist() == [1, 0, 2, -1, 1, 1]
    assert "for quantities" in refusal({"x": categorical("c.h5ad", ["B"], [0], ordered=False)})


def variable(path, order=tuple(AXES), **picks):
    """GRID, with its dimensions in that order and those entries along some of them."""
    data, axes = GRID, dict(AXES)
    for name, indices in picks.items():
        data = data.take(indices, list(AXES).index(name))
        axes[name] = [AXES[name][i] for i in indices]
    data = data.transpose([list(AXES).index(name) for name in order])
    return save_variable(path, data, **{name: axes[name] for name in order})


@pytest.mark.parametrize("home", HOMES)
def test_netcdf_files_join_by_dimensions_and_coordinates(home):
    renamed = {"t": None, "level": None, "lon": AXES["lon"], "y": np.float32([0.1, 1e-17, -0.1])}
    shards = [
        variable("0.nc"),
        variable("1.nc", lat=[2, 1, 0], level=[1, 0]),
        variable("2.nc", ["time", "lon", "level", "lat"], lon=[2, 3, 0, 1]),
        variable("3.nc", ["level", "lat", "lon", "time"], lat=[2, 1, 0]),
        save_variable("4.nc", GRID[:, :, ::-1].swapaxes(2, 3), **renamed),
    ]
    whole = np.tile(GRID, (5, 1, 1, 1))
    forms = {
        "x": (shards, whole),
        "upside down at first": (shards[1:] + shards[:1], whole),
        "columns": ({"source": shards, "columns": [3, 1]}, whole[..., [3, 1]]),
    }
    assert_reads(forms, *HOMES[home])


def test_other_coordinates():
    def along(path, lat):
        return save_variable(path, X, time=None, lat=lat)

    first, overlapping = along("a.nc", [10, 20, 30]), along("b.nc", [20, 30, 40])
    elsewhere = along("c.nc", [-10, -20, -30])
    assert f"'lat' than {Path.cwd()}/{first}: it lacks 10" in refusal({"x": [first, elsewhere]})
    see({"x": first})
    np.testing.assert_array_equal(predicted(along("d.nc", [20, 30, 10])), X[:, [2, 0, 1]])
    np.testing.assert_array_equal(predicted(elsewhere), X[:, ::-1])
    assert "'lat' than the training data" in not_predicted(overlapping)
    np.testing.assert_array_equal(predicted({"source": overlapping, "ignore": "dimensions"}), X)


def write_model(fields, layers, loss="mse"):
    job = {
        "data": {"train": fields},
        "layers": [*layers, "flatten", {"type": "dense", "units": 1}],
        "losses": [{"type": loss, "target": "y"}],
        "train": {"batch_size": 4, "steps": 1, "optimizer": "sgd"},
    }
    Path("job.yaml").write_text(json.dumps(job))


def start(cause):
    if cause:
        assert cause in failure("train", "job.yaml")
    else:
        train("run")


ONE_HOT = {"type": "one_hot", "classes": 12}


def subset(column):
    return {"type": "subset", "start": column, "stop": column + 1}


@pytest.mark.parametrize(
    ("x", "y", "layers", "cause"),
    [
        ({"columns": ["a", "b"]}, "c", ["standardize"], "the column 'a' holds categories"),
        ({"columns": "a"}, "c", ["flatten", {"type": "dense", "name": "d", "units": 2}], "'d'"),
        ({"columns": "b"}, "a", [], "loss 'mse' would take their numbers for quantities"),
        ({"columns": ["a", "b"], "ordinal": True}, "c", [], None),
        ({"columns": ["a", "b"]}, "c", [subset(0), ONE_HOT], None),
        ({"columns": ["a", "b"]}, "c", [subset(1)], None),
    ],
    ids=str,
)
def test_imported_categories_are_no_quantities(x, y, layers, cause):
    source = {"source": table("a.h5", "abc", **{"classes of a": [f"n{i}" for i in range(12)]})}
    write_model({"x": source | x, "y": source | {"columns": y}}, layers)
    start(cause)


@pytest.mark.parametrize(
    ("x", "y", "layers", "cause"),
    [
        ({}, {"columns": "c"}, ["standardize"], "has the column 'c', which is the target 'y'"),
        ({"columns": "1:"}, {"columns": -1}, [], "has the column 'c'"),
        ({"columns": [0, 2]}, {"columns": "c"}, [], "has the column 'c'"),
        ({"window": 2}, {"columns": "c", "window": 1, "stride": 2, "shift": 1}, [], "`shift` past"),
        ({"window": 1}, {"columns": "c", "window": 1, "shift": 1}, [], None),
        ({}, {"columns": "c"}, [subset(0)], None),
        ({"columns": ["a", "c"]}, {"columns": "c"}, [], None),
        ({"columns": "2:"}, {"columns": "c"}, [], None),
    ],
    ids=str,
)
def test_the_target_is_no_input_by_accident(x, y, layers, cause):
    source = {"source": table("a.h5", "abc")}
    write_model({"x": source | x, "y": source | y}, layers)
    start(cause)
