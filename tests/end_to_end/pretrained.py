"""Runs the jobs of examples/pretrained/, and compares with what tests/pretrained/make.py stored."""

import re
from pathlib import Path

import numpy as np
import pytest

from harness import evaluate, lockstep, read_hdf5, sets, write_hdf5

STORED = Path(__file__).parents[1] / "pretrained"
EXAMPLES = Path(__file__).parents[2] / "examples/pretrained"
RESNET, GPT2 = STORED / "resnet18.safetensors", STORED / "gpt2.safetensors"
RESNET_SIZES = {64: 4, 128: 6, 256: 8, 512: 10, 1000: 7}
GPT2_SIZES = {12: 2, 768: 16, 1536: 32, 2304: 48, 3072: 64, 1024: 80, 50257: 50}


def expected(group):
    return read_hdf5(STORED / "expected.h5", group)


def place(job, sizes, data=None, arrays=None):
    """Copies a job, with other `sizes` for some, and writes its data where it looks for it."""
    text = (EXAMPLES / job).read_text()
    copy = Path("examples/pretrained", job)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(re.sub(r"(?<=: )\d+\b", lambda n: str(sizes.get(int(n[0]), n[0])), text))
    if data:
        Path(data).parent.mkdir(parents=True, exist_ok=True)
        write_hdf5(data, arrays)
    return copy


def predictions(*words):
    lockstep("predict", "run/latest.h5", "--output", "predicted.h5", *words)
    return read_hdf5("predicted.h5")


def predict_untrained(job, weights):
    plain = sets("train.optimizer=sgd")  # whose checkpoint has no moments
    lockstep("train", job, "--out", "run", "--init", weights, "--stop-at-step", 0, *plain)
    return predictions()["output"]


def assert_matches(got, want):
    """Relative to the largest value of each row."""
    assert got.shape == want.shape
    np.testing.assert_array_less(np.abs(got - want).max(axis=-1), 1e-4 * np.abs(want).max(axis=-1))


def check_resnet18(weights, want, sizes):
    photos = {"photos/images": want["images"], "photos/labels": np.arange(len(want["images"]))}
    job = place("resnet18.yaml", sizes, "runs/pretrained/photos.h5", photos)
    assert_matches(predict_untrained(job, weights), want["output"])


def check_gpt2(weights, want, sizes):
    job = place("gpt2.yaml", sizes, "runs/pretrained/text.h5", {"tokens": want["tokens"]})
    assert_matches(predict_untrained(job, weights)[..., :: want["every"]], want["output"])
    assert evaluate("run/latest.h5")["loss"] == pytest.approx(want["loss"], rel=1e-4)
