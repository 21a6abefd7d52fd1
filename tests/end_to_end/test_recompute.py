"""`recompute: true` saves memory, and changes no bit."""

import json
import shutil

import numpy as np
import pytest
import yaml

from harness import (
    DEVICE,
    DTYPES,
    ROOT,
    assert_same_bits,
    examples,
    failure,
    lockstep,
    result,
    sample,
    sets,
    train,
    write_job,
)
from test_conformance import CASES

EVERY_ENTRY = "layers.*.recompute=true"
POISON = {"LOCKSTEP_DEBUG": "poison"} if DEVICE == "cpu" else None

SAMPLE = [
    ("basic/resnet", "f32"),
    ("derivatives/burgers", "f64"),
    ("formula/masked", "f32"),
    ("graph/shared_batch_norm", "f16"),
    ("grids/rollout_recurrent", "f32"),
    ("sequence/gpt", "bf16"),
    ("sequence/lstm_masked", "f32"),
    ("vision/unet", "bf16"),
]


def on_every_layer(job):
    """Those within blocks too, but no block as a whole."""
    blocks = job.get("blocks", {})
    lists = {f"blocks.{name}.layers": block["layers"] for name, block in blocks.items()}
    return [
        f"{key}.{index}.recompute=true"
        for key, layers in (lists | {"layers": job["layers"]}).items()
        for index, layer in enumerate(layers)
        if (layer if isinstance(layer, str) else layer.get("type")) not in blocks
    ]


def as_one_block(job):
    """Few cases have blocks, and a single layer has little within it."""
    names = {str(i) for i in range(len(job["layers"]))}
    names |= {layer.get("name") for layer in job["layers"] if isinstance(layer, dict)}

    def renamed(loss):
        return loss | {
            key: f"all.{loss[key]}"
            for key in ("input", "target", "mask", "sample_weight")
            if isinstance(loss.get(key), str) and loss[key].split(".")[0] in names
        }

    losses = [renamed(loss) if isinstance(loss, dict) else loss for loss in job["losses"]]
    block = {"inputs": ["first_field"], "layers": job["layers"]}
    settings = {"blocks.whole": block, "layers": [{"type": "whole", "name": "all"}]}
    settings |= {"losses": losses, "metrics": None}
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def check_case(name, dtype, ranks=None):
    case = ROOT / "tests/cases" / name
    job = yaml.safe_load((case / "job.yaml").read_text())

    def run(*settings, init=("--init", case / "init.h5")):
        shutil.rmtree("run", ignore_errors=True)
        words = [*init, "--out", "run", *sets(f"train.dtype={dtype}", *settings)]
        lockstep("train", case / "job.yaml", *words, ranks=ranks, env=POISON)
        return result("run")

    stored = run()
    assert_same_bits(run(*on_every_layer(job)), stored)
    if "blocks" in job:
        assert_same_bits(run(EVERY_ENTRY), stored)
    else:
        whole = as_one_block(job)
        assert_same_bits(run(*whole, EVERY_ENTRY, init=()), run(*whole, init=()))


@pytest.mark.parametrize(("case", "dtype"), sample([(c, d) for d in DTYPES for c in CASES], SAMPLE))
def test_a_conformance_case_keeps_its_bits(case, dtype):
    check_case(case, dtype)


def test_ranks_that_share_a_batch_norm_or_have_no_examples_keep_their_bits():
    block = [
        {"type": "dense", "units": 5},
        {"type": "batch_norm", "activation": "tanh"},
        {"type": "dropout", "rate": 0.3},
        {"type": "dense", "units": 5, "weight_noise": {"type": "gaussian", "std": 0.1}},
    ]
    layers = [{"type": "noisy", "repeat": 2}, {"type": "dense", "units": 3}]
    write_job(examples(18), blocks={"noisy": {"layers": block}}, layers=layers)
    train("stored", ranks=3, env=POISON)
    train("recomputed", *sets(EVERY_ENTRY), ranks=3, env=POISON)
    assert_same_bits(result("recomputed"), result("stored"))


RESIDUAL = [
    "layer_norm",
    {"type": "dense", "units": 64, "activation": "gelu"},
    {"type": "dropout", "rate": 0.1},
    {"type": "dense", "name": "branch", "units": 16},
    {"type": "add", "inputs": ["input", "branch"]},
]
DEEP = {
    "blocks": {"type": "residual", "repeat": 24},
    "rollout": {"type": "rollout", "block": "residual", "steps": 24},
    "recurrent": {"type": "lstm", "units": 16, "repeat": 24},
}


@pytest.mark.parametrize("name", DEEP)
def test_summary_shows_the_saving(name):
    data = {"x": np.zeros((64, 1024, 16), "f4"), "y": np.zeros(64, int)}
    layers = [DEEP[name], "flatten", {"type": "subset", "start": 0, "stop": 3}]
    blocks = {"residual": {"layers": RESIDUAL}}
    write_job(data, blocks=blocks, layers=layers, train={"batch_size": 64})

    def estimate(*settings):
        said = lockstep("summary", "job.yaml", "--json", *sets(*settings)).stdout
        return json.loads(said)["memory"]["rank_0"]

    assert estimate("layers.0.recompute=true") < 0.35 * estimate()


def test_a_further_block_keeps_only_its_input():
    """Its layer norm shares a kernel with the sum that ends the block before."""
    x = np.zeros((64, 1024, 16), "f4")
    layers = [DEEP["blocks"] | {"recompute": True}]
    blocks = {"residual": {"layers": RESIDUAL}}
    losses = [{"type": "mse", "target": "y"}]
    write_job({"x": x, "y": x}, blocks=blocks, layers=layers, losses=losses)

    def estimate(repeat):
        settings = sets("train.batch_size=64", "train.dtype=f32", f"layers.0.repeat={repeat}")
        said = lockstep("summary", "job.yaml", "--json", *settings).stdout
        return json.loads(said)["memory"]["rank_0"]

    assert (estimate(24) - estimate(12)) / 12 < 1.2 * x.nbytes


def test_a_run_switches_it_when_it_resumes():
    layers = [{"type": "deep"}, "tanh", {"type": "dense", "units": 3}]
    blocks = {"deep": {"layers": [{"type": "dense", "units": 6}, "gelu"]}}
    write_job(blocks=blocks, layers=layers, train={"epochs": 4})
    train("whole")
    stages = [[], [EVERY_ENTRY], ["blocks.deep.layers.*.recompute=true"], []]
    for epochs, settings in enumerate(stages, 1):
        train("parts", *sets(f"train.epochs={epochs}", *settings))
    assert_same_bits(result("parts"), result("whole"))
    changed = sets("train.epochs=5", "layers.1=relu", EVERY_ENTRY)
    assert "'layers.1' differs" in failure("train", "job.yaml", "--out", "parts", *changed)
