"""What is too large is refused before it is made, and the refusal states the limit or the size."""

import re
from pathlib import Path

import h5py
import pytest

from harness import failure, sets, write_job

TRAIN = ["train", "job.yaml", "--out", "run"]
NESTED = {f"b{i}": {"layers": [f"b{i + 1}"]} for i in range(40)} | {"b40": {"layers": ["relu"]}}
DOUBLING = {f"d{i}": {"layers": [f"d{i + 1}"] * 2} for i in range(30)} | {
    "d30": {"layers": ["relu"]}
}
GROWING = {
    f"g{i}": {"args": {"a": 0}, "layers": [{"type": f"g{i + 1}", "a": ["$a"] * 2}]}
    for i in range(30)
} | {"g30": {"args": {"a": 0}, "layers": ["relu"]}}
WIDE = {"wide": {"args": {f"a{i}": 0 for i in range(257)}, "layers": ["relu"]}}


@pytest.fixture(autouse=True)
def _job():
    write_job(blocks=NESTED | DOUBLING | GROWING | WIDE)
    yield
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("{type: relu, repeat: 20000}", "20000 layers"),
        ("{type: relu, repeat: 9e15}", "20000"),
        ("d0", "20000 layers"),
        ("b0", "32"),
        ("g0", "1000000 values"),
        ("wide", "256 arguments"),
        pytest.param(f"{{type: relu, name: {'n' * 1001}}}", "1000 bytes", id="long name"),
        ("{type: reshape, shape: [1, 1, 1, 1, 1, 1, 1, 5]}", "7"),
        ("{type: dense, units: 4e12}", "at most 2147483647"),
        ("{type: dense, units: 2e9, repeat: 2}", "too large"),
    ],
)
def test_a_model(layer, cause):
    assert cause in failure(*TRAIN, *sets(f"layers.0={layer}"))


def test_fields():
    fields = ", ".join(f"f{i}: train.h5:/x" for i in range(1001))
    assert "at most 1000 fields" in failure(*TRAIN, *sets(f"data.train={{{fields}}}"))


def test_a_job_file():
    with Path("job.yaml").open("a") as file:
        file.write("#" * 2**24)
    assert "job.yaml is too large" in failure(*TRAIN)


def test_a_dataset():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("x", (2**40, 2**40), "u1", chunks=(1, 1))
    assert "too large" in failure(*TRAIN, *sets("data.train.x=huge.h5:/x"))


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_model_beyond_memory(ranks):
    """10^12 weights in f64, with their gradients and Adam's two moments."""
    layers = "layers=[{type: dense, units: 1e6, repeat: 2}, {type: dense, units: 3}]"
    whole = "distributed.shard_optimizer=false"
    message = failure(*TRAIN, *sets(layers, whole), status=1, ranks=ranks, device="cpu")
    size = re.search(r"out of memory: .* (\S+) GB of parameters", message)[1]
    assert float(size) == 32000 * (ranks or 1)
