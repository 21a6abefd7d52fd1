"""The memory that `summary` estimates, against the peak resident size of training."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import BINARY, examples, lockstep, sample, train, write_hdf5, write_job

# In each, the job's own memory dwarfs the program's, which differs between systems.
WIDE = [{"type": "dense", "units": 1800, "repeat": 2}, {"type": "dense", "units": 3}]
CONV = {"type": "conv2d", "channels": 32, "kernel": 1, "activation": "tanh", "repeat": 4}
LBFGS = {"type": "lbfgs", "history_size": 1}
JOBS = {
    "state": ((8, 5), WIDE, {}),
    "history": ((8, 5), WIDE, {"steps": 2, "optimizer": LBFGS}),
    "bitwise": ((8, 5), WIDE, {"bitwise": True, "micro_batch_size": 1, "optimizer": "sgd"}),
    "activations": ((8, 256, 256, 1), [CONV, "global_pool"], {}),
    "uneven": ((3, 256, 512, 1), [CONV, "global_pool"], {}),
    "data": ((200, 125000), [{"type": "subset", "start": 0, "stop": 3}, "scale"], {}),
}


pytestmark = pytest.mark.skipif(
    b"__asan_init" in BINARY.read_bytes() or not shutil.which("time"),
    reason="measuring memory needs GNU time, and a build without sanitizers",
)


def assert_estimated(ranks):
    said = json.loads(
        lockstep("summary", "job.yaml", "--json", "--ranks", ranks, "--threads", 1).stdout
    )["memory"]
    train(
        "run", "--threads", 1, ranks=ranks, device="cpu", each='set -- time -f %M -o peak$rank "$@"'
    )
    peaks = [1024 * int(Path(f"peak{rank}").read_text()) for rank in range(ranks)]
    assert [said["rank_0"], said["other_rank"]][:ranks] == pytest.approx(peaks, rel=0.1)


@pytest.mark.parametrize(
    ("name", "ranks"),
    sample(
        [(name, ranks) for name in JOBS for ranks in (1, 2)],
        [
            ("state", 1),
            ("state", 2),
            ("bitwise", 2),
            ("activations", 1),
            ("uneven", 2),
            ("data", 2),
        ],
    ),
)
def test_within_a_tenth(name, ranks):
    shape, layers, settings = JOBS[name]
    data = {"x": np.zeros(shape, "f4"), "y": np.zeros(shape[0], int)}
    write_job(data, layers=layers, train={"steps": 1, **settings})
    assert_estimated(ranks)


def test_sharded_parameters():
    layers = [{"type": "dense", "units": 900, "repeat": 12}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train={"steps": 1}, distributed={"shard_parameters": True})
    assert_estimated(2)


@pytest.mark.parametrize("ranks", sample([1, 2], [2]))
def test_a_large_confusion_matrix(ranks):
    layers = [{"type": "dense", "units": 1500}]
    write_job(layers=layers, metrics=["confusion"], train={"steps": 2, "validate_every": 1})
    assert_estimated(ranks)


def test_scores_that_are_sorted():
    rng = np.random.default_rng(0)
    data = {"x": rng.random((2 * 10**6, 1), "f4"), "y": rng.integers(0, 2, 2 * 10**6, "u1")}
    write_job(
        data,
        layers=[{"type": "dense", "units": 1}],
        losses=[{"type": "binary_cross_entropy", "target": "y"}],
        metrics=["roc_auc"],
        train={"steps": 1, "batch_size": 4096},
    )
    assert_estimated(1)


@pytest.mark.parametrize("chunks", [(100, 1000), (60000, 4)])
def test_data_that_is_decoded_into_a_scratch_file(chunks):
    write_job(train={"steps": 1}, distributed={"cache": 23 * 10**7, "scratch": "."})
    with h5py.File("train.h5", "w") as file:
        file.create_dataset(
            "x", (60000, 1000), "f4", chunks=chunks, compression="gzip", fillvalue=0
        )
        file["y"] = np.zeros(60000, int)
    write_hdf5("validation.h5", examples(8, shape=(1000,)))
    assert_estimated(1)
