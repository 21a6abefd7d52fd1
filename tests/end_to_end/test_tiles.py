"""`eval` and `predict` by tiles."""

import h5py
import numpy as np
import pytest

from harness import evaluate, failure, lockstep, read_hdf5, sets, train, write_hdf5, write_job
from sources import save

CHECKPOINT = "run/latest.h5"
PREDICT = ("predict", CHECKPOINT, "--output=out.h5")
CONV = {"type": "conv2d", "channels": 3, "kernel": 3, "padding": "same"}
SIZES = [(12, 20), (18, 8), (8, 8)]


def predicted(*words, **options):
    lockstep(*PREDICT, *words, **options)
    return read_hdf5("out.h5")


def train_on_grids(layers, **sections):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(3, 13, 17, 2)), "y": rng.normal(size=(3, 13, 17, 3)) + 1e4}
    sections = {"losses": [{"type": "mse", "target": "y"}], "metrics": []} | sections
    write_job(data | {"w": np.array([1, 2, 3.0])}, layers=layers, train={"epochs": 1}, **sections)
    train("run")


@pytest.mark.parametrize("tile", ["8 4", "6x11 4x5", "64 4"])
def test_tiles_give_the_whole_prediction(tile):
    scale = {"name": "scale", "formula": "2 * w"}
    train_on_grids([scale, CONV | {"name": "h", "input": "x", "activation": "tanh"}, CONV])
    size, overlap = tile.split()
    layers = ["--layer=h", "--layer=scale"]
    whole = predicted(*layers)
    tiled = predicted(*layers, "--tile", size, "--overlap", overlap, ranks=3)
    assert tiled.keys() == whole.keys()
    for name, want in whole.items():
        np.testing.assert_allclose(tiled[name], want, rtol=1e-12, atol=1e-14, err_msg=name)
    assert not np.allclose(predicted("--tile=8", "--overlap=2")["output"], whole["output"])


def test_scores_are_those_of_whole_examples():
    losses = [{"type": "mse", "target": "y", "sample_weight": "w", "standardize": True}]
    train_on_grids([CONV], losses=losses, metrics=["mae", "r2", "relative_l2"])
    whole = evaluate(CHECKPOINT, "--per-example=whole.h5")
    tiled = evaluate(CHECKPOINT, "--per-example=tiled.h5", "--tile=8", ranks=2)
    assert tiled.keys() == whole.keys()
    for name, want in whole.items():
        np.testing.assert_allclose(tiled[name], want, rtol=1e-9, err_msg=name)
    np.testing.assert_allclose(read_hdf5("tiled.h5")["loss"], read_hdf5("whole.h5")["loss"])


def test_an_output_on_a_finer_grid():
    losses = [{"type": "mse", "target": 0}]
    train_on_grids([CONV, {"type": "upsample", "factor": [2, 3]}], losses=losses)
    whole = predicted()["output"]
    np.testing.assert_allclose(predicted("--tile=8")["output"], whole, rtol=1e-12, atol=1e-14)


def train_on_patches():
    rng = np.random.default_rng(0)
    for number, size in enumerate(SIZES):
        save(f"scan{number}.h5", rng.normal(size=size), compression="gzip", chunks=(4, 4))
        save(f"scan{number}.h5", rng.integers(0, 3, size), "y")
    keys = {"example_axis": "none", "patch": [6, 6]}
    fields = {name: keys | {"source": f"scan*.h5:/{name}"} for name in "xy"}
    write_job(layers=[CONV], losses=[{"type": "dice", "target": "y"}], metrics=["iou"])
    train("run", *sets(f"data={ {'train': fields, 'validation': fields} }"))


def alone(number):
    """One scan as an example without a patch."""
    with h5py.File(f"scan{number}.h5") as file:
        size = list(file["x"].shape)
    return [
        f"--data={name}={{source: 'scan{number}.h5:/{name}', example_axis: none, patch: {size}}}"
        for name in "xy"
    ]


def test_examples_of_unequal_sizes():
    train_on_patches()
    assert "central patch" in lockstep(*PREDICT).stderr
    assert read_hdf5("out.h5")["output"].shape == (3, 6, 6, 3)
    tiled = predicted("--tile=64", ranks=2)
    assert list(tiled["index"]) == [0, 1, 2]
    with h5py.File("out.h5") as file:
        assert file["output/1"].attrs["source"][0].endswith("scan1.h5:/x")
    losses = []
    for number in range(3):
        want = predicted(*alone(number))["output"][0]
        np.testing.assert_allclose(tiled[f"output/{number}"], want, rtol=1e-12, atol=1e-14)
        losses.append(evaluate(CHECKPOINT, *alone(number))["loss"])
    scores = evaluate(CHECKPOINT, "--tile=10")
    assert scores["examples"] == 3
    assert scores["loss"] == pytest.approx(np.mean(losses), rel=1e-12)
    assert evaluate(CHECKPOINT, "--tile=10", ranks=3) == scores


def test_mistakes():
    train_on_patches()
    for words, flags in {
        "takes a size such as 64": ["--tile=big"],
        "--tile has 3 sizes, but the tiles have 2 axes": ["--tile=4x4x4"],
        "must be larger than --overlap": ["--tile=4", "--overlap=4"],
        "must be larger": ["--tile=0"],
        "--overlap needs --tile": ["--overlap=4"],
        "no tile is larger than the smallest example": ["--tile=16", "--overlap=8"],
        "cannot be written to CSV": ["--tile=8", "--output=out.csv"],
        "the examples differ in size": ["--tile=8", "--output=out.nc"],
    }.items():
        assert words in failure(*PREDICT, *flags)


def test_outputs_must_cover_their_tile():
    train_on_grids([CONV, {"type": "global_pool"}], losses=[{"type": "mse", "target": 0}])
    assert "has shape [3] for a tile of [8, 8]" in failure(*PREDICT, "--tile=8")
    write_hdf5("other.h5", {"x": np.zeros((2, 40, 40, 5))})
    assert "does not fit tiles" in failure(*PREDICT, "--tile=8", "--data=other.h5:/x")
