"""Data means the same however it is stored, and wherever it lies."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    lockstep,
    logged,
    read_hdf5,
    result,
    sets,
    train,
    write_hdf5,
    write_job,
)
from sources import write_numbering_job

INTEGERS = ["i1", "u1"] + [order + kind + size for order in "<>" for kind in "iu" for size in "248"]
FLOATS = [order + kind for order in "<>" for kind in ("f2", "f4", "f8")]


def extremes(dtype):
    if dtype == "bool":
        return [False, True, True, False, True]
    if dtype in INTEGERS:
        return [np.iinfo(dtype).min, 0, 1, 100, np.iinfo(dtype).max]
    limits = np.finfo(dtype)
    return [limits.min, -0.1, limits.tiny, 1 + limits.eps, limits.max]


def assert_trains_like_the_plain_files(*settings, ranks=None):
    train("run", *sets(*settings), ranks=ranks)
    write_job()
    train("plain", ranks=ranks)
    assert_same_bits(result("run"), result("plain"))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, "bool"])
def test_values_reach_the_model_exactly(dtype):
    write_job(layers=[{"type": "identity", "name": "seen"}, {"type": "dense", "units": 3}])
    train("run", "--stop-at-step", 0)
    x = np.array([np.roll(np.array(extremes(dtype), dtype), row) for row in range(9)], dtype)
    write_hdf5("x.h5", {"x": x})
    lockstep("predict", "run/latest.h5", "--data=x=x.h5:/x", "--layer=seen", "--output=seen.h5")
    np.testing.assert_array_equal(read_hdf5("seen.h5")["seen"], x.astype("f8"))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        *[(dtype, (-1,)) for dtype in INTEGERS + FLOATS],
        (h5py.enum_dtype({"cat": 0, "dog": 1, "eel": 2}, basetype=">i2"), (-1,)),
        ("u1", (-1, 1)),
        ("f4", (-1, 1)),
        ("f4", (-1, 1, 1, 1)),
    ],
    ids=str,
)
def test_classes_of_any_type(dtype, shape):
    splits = [examples(29), examples(11, seed=1)]
    write_job(*[{"x": s["x"], "y": s["y"].astype(dtype).reshape(shape)} for s in splits])
    train("run")
    write_job()
    train("plain")
    assert logged("run", "loss") == logged("plain", "loss")
    assert logged("run", "accuracy", "validation") == logged("plain", "accuracy", "validation")


def test_bool_targets():
    data = examples(29)
    for dtype in ("bool", "f8"):
        write_job(
            data | {"y": (data["y"] > 0).astype(dtype)},
            layers=[{"type": "dense", "units": 1}],
            losses=[{"type": "binary_cross_entropy", "target": "y"}],
        )
        train(dtype)
    assert_same_bits(result("bool"), result("f8"))


@pytest.mark.parametrize(("cache", "ranks"), [(0, None), (500, None), (0, 3)])
def test_compressed_chunks_read_from_the_file_as_from_the_cache(cache, ranks):
    write_job()
    with h5py.File("train.h5", "w") as file:
        for name, array in examples(29).items():
            chunks = (4, 2)[: array.ndim]
            file.create_dataset(name, data=array, chunks=chunks, compression="gzip", shuffle=True)
    assert_trains_like_the_plain_files(f"distributed.cache={cache}", ranks=ranks)


def test_links_and_virtual_datasets():
    write_job()
    layout = h5py.VirtualLayout((29, 5), "f8")
    layout[:] = h5py.VirtualSource("train.h5", "x", (29, 5))
    with h5py.File("view.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["far"], file["y"] = h5py.ExternalLink("train.h5", "y"), h5py.SoftLink("/far")
    assert_trains_like_the_plain_files("data.train={x: 'view.h5:/x', y: {source: 'view.h5:/y'}}")


@pytest.mark.parametrize("name", ["two words", "été 数据", "12:30", "a:", "%s%n", "it's #1, {a}"])
def test_odd_paths(name, monkeypatch):
    Path(name).mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(name)
        write_job()
    lockstep("train", f"{name}/job.yaml", "--out", f"{name}/{name}")
    lockstep("predict", f"{name}/{name}/latest.h5", "--output", f"{name}.h5")
    write_job()
    train("plain")
    assert_same_bits(result(f"{name}/{name}"), result("plain"))
    assert read_hdf5(f"{name}.h5")["output"].shape == (11, 3)


def test_paths_on_the_command_line_start_at_the_current_folder():
    write_job()
    Path("elsewhere").mkdir()
    Path("train.h5").rename("elsewhere/train.h5")
    moved = sets("data.train.x=train.h5:/x", "data.train.y=train.h5:/y")
    lockstep("train", "../job.yaml", *moved, cwd="elsewhere")
    assert logged("elsewhere/runs/job", "step", "validation") == [4, 8, 12]


def test_each_epoch_has_every_example_once_in_a_new_order():
    write_numbering_job(20, epochs=2)
    train("run")
    train("reseeded", *sets("train.seed=1"))
    epochs = np.reshape(logged("run", "loss") + logged("reseeded", "loss"), (4, 20))
    assert (np.sort(epochs) == np.arange(20)).all()
    assert len({*map(tuple, epochs), tuple(range(20))}) == 5
