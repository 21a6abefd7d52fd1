"""Shows what a job's sources give, through identity layers."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np

from harness import failure, lockstep, read_hdf5, sets, write_job

# Where data is read from. Files that are quick to read are never copied to scratch.
HOMES = {
    "memory": [],
    "scratch": ["distributed.cache=0", "distributed.scratch=tmp"],
    "file": ["distributed.cache=0", "distributed.scratch=none"],
}


def save(path, data, name="x", attrs=(), file=(), **options):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    with h5py.File(path, "a", **dict(file)) as f:
        f.create_dataset(name, data=data, **options).attrs.update(attrs)
    return f"{path}:/{name}"


def write_numbering_job(count, **train):
    """With an output of 0, each step's loss is the number of its example."""
    write_job(
        {"x": np.zeros((count, 1)), "y": np.arange(count)},
        layers=[{"type": "dense", "units": 1, "bias": False}],
        losses=[{"type": "mae", "target": "y"}],
        metrics=[],
        train={"batch_size": 1, **train},
    )


def write_viewer(fields, validation=None):
    layers = [{"type": "identity", "name": f"seen {name}", "input": name} for name in fields]
    job = {
        "data": {"train": fields, "validation": validation or fields},
        "layers": [*layers, "flatten", {"type": "dense", "units": 1}],
        "losses": [{"type": "mse", "target": 0}],
        "train": {"batch_size": 7, "epochs": 1, "dtype": "f64", "optimizer": "sgd"},
    }
    Path("job.yaml").write_text(json.dumps(job, ensure_ascii=False))


def see(fields, *settings, validation=None, **options):
    """The values of each field in the validation set, and the examples' indices."""
    write_viewer(fields, validation)
    shutil.rmtree("run", ignore_errors=True)
    lockstep("train", "job.yaml", "--out=run", "--stop-at-step=0", *sets(*settings))
    layers = [f"--layer=seen {name}" for name in fields]
    lockstep("predict", "run/latest.h5", "--output=seen.h5", *layers, **options)
    return {name.removeprefix("seen "): array for name, array in read_hdf5("seen.h5").items()}


def assert_reads(forms, *settings, **options):
    """Each form is a source and its values. They must make one split."""
    seen = see({name: source for name, (source, _) in forms.items()}, *settings, **options)
    for name, (_, values) in forms.items():
        assert seen[name].shape == values.shape, name
        np.testing.assert_array_equal(seen[name], values.astype("f8"), err_msg=name)


def refusal(fields, *settings):
    """Why a job on these fields does not start."""
    write_viewer(fields)
    return failure("train", "job.yaml", "--out=refused", *sets(*settings))


def save_variable(path, data, name="x", **dimensions):
    """A netCDF variable. Each dimension is its coordinates, or None if it has none."""
    save(path, data, name)
    with h5py.File(path, "a") as file:
        for axis, (dimension, coordinates) in enumerate(dimensions.items()):
            if dimension not in file and coordinates is None:
                bare = "This is a netCDF dimension but not a netCDF variable."
                file.create_dataset(dimension, (data.shape[axis],), "f4").make_scale(bare)
            elif dimension not in file:
                file.create_dataset(dimension, data=coordinates).make_scale(dimension)
            file[name].dims[axis].attach_scale(file[dimension])
    return f"{path}:/{name}"
