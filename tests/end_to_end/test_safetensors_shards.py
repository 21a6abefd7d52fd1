"""Sharded safetensors, through their index."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import assert_same_bits, failure, parameters, train, write_job
from safetensors_files import write_safetensors

INDEX = "weights/model.safetensors.index.json"
SHAPES = {"hidden.weight": (6, 5), "head.bias": (3,), "hidden.bias": (6,), "head.weight": (3, 6)}


def write_shards(seed=0):
    """As transformers does, with each layer in both shards."""
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    files = {name: f"model-{1 + i // 2}.safetensors" for i, name in enumerate(weights)}
    Path("weights").mkdir(exist_ok=True)
    for file in set(files.values()):
        write_safetensors(f"weights/{file}", {n: weights[n] for n in files if files[n] == file})
    Path(INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
    return weights


@pytest.fixture(autouse=True)
def _job(_in_own_folder):
    write_job()


@pytest.mark.parametrize("ranks", [None, 2])
def test_parameters_come_from_all_shards(ranks):
    weights = write_shards()
    train("run", "--init", INDEX, "--stop-at-step", 0, ranks=ranks)
    assert_same_bits(parameters("run"), weights)


def test_run_does_not_continue_from_other_shards_with_the_same_index():
    write_shards()
    train("run", "--init", INDEX, "--stop-at-step", 1)
    train("run", "--init", INDEX, "--stop-at-step", 2)
    write_shards(seed=1)
    assert "did not start from" in failure("train", "job.yaml", "--out", "run", "--init", INDEX)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("model-2", "absent", "cannot open weights/absent.safetensors"),
        ("model-2.safetensors", "../job.yaml", "job.yaml, which is not safetensors"),
        ("model-2", "/model-2", "hidden.bias needs a file's name, relative to the index"),
        ('"model-2.safetensors"', "2", "hidden.bias needs a file's name"),
        ("head.bias", "spare", "lists spare, which none of its shards has"),
        ('.bias": "model-1', '.bias": "./model-1', "head.bias is in both"),
        ("weight_map", "config", "has no weight_map"),
        ("\n}", "", "is neither safetensors nor an index of them"),
    ],
)
def test_bad_index_is_refused(old, new, error):
    write_shards()
    Path(INDEX).write_text(Path(INDEX).read_text().replace(old, new))
    assert error in failure("train", "job.yaml", "--init", INDEX)
