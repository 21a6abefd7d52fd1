"""ONNX Runtime gives what `predict` does: for each case in tests/cases, and for random jobs."""

import pytest
import yaml

from harness import lockstep, read_hdf5, sets, train, write_job
from onnx_models import assert_agrees
from random_jobs import SEEDS, random_job
from test_conformance import CASES, ROOT, f32_and


def check(job, data, dtype):
    """f64 shows every layer. f32 shows only the last, so that the runtime may fuse the others."""
    words = []
    for position, layer in enumerate(job["layers"] if dtype == "f64" else []):
        words += ["--layer", layer.get("name", position) if isinstance(layer, dict) else position]
    lockstep("predict", "run/latest.h5", "--output", "output.h5", *words)
    lockstep("export", "run/latest.h5", "--output", "model.onnx", *words)
    assert_agrees("model.onnx", data, read_hdf5("output.h5"))


@f32_and("f64")
@pytest.mark.parametrize("name", CASES)
def test_conformance_case(name, dtype):
    case = ROOT / name
    words = ["--init", case / "init.h5", "--out", "run", *sets(f"train.dtype={dtype}")]
    lockstep("train", case / "job.yaml", *words)
    job, arrays = yaml.safe_load((case / "job.yaml").read_text()), read_hdf5(case / "data.h5")
    sources = job["data"]["validation"].items()
    check(job, {field: arrays[source.split(":/")[1]] for field, source in sources}, dtype)


@f32_and("f64")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_job(seed, dtype):
    job, data = random_job(seed)
    job["train"] |= {"steps": 2, "dtype": dtype}
    write_job(data, metrics=[], **job)
    train("run")
    check(job, data, dtype)
