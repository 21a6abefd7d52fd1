"""The jobs of examples/pretrained/, shrunk to fit small random weights that PyTorch wrote."""

import numpy as np

from harness import assert_same_bits, lockstep, logged, parameters, sets
from pretrained import (
    GPT2,
    GPT2_SIZES,
    RESNET,
    RESNET_SIZES,
    assert_matches,
    check_gpt2,
    check_resnet18,
    expected,
    place,
    predictions,
)
from safetensors_files import read_safetensors


def without(arrays, *endings):
    return {name: array for name, array in arrays.items() if not name.endswith(endings)}


def exported():
    lockstep("export", "run/latest.h5", "--output", "exported.safetensors")
    return read_safetensors("exported.safetensors")


def test_resnet18_predicts_as_timm_and_goes_back_unchanged():
    check_resnet18(RESNET, expected("small/resnet18"), RESNET_SIZES)
    assert_same_bits(exported(), without(read_safetensors(RESNET), "num_batches_tracked"))


def test_gpt2_predicts_as_transformers_and_goes_back_with_its_head():
    check_gpt2(GPT2, expected("small/gpt2"), GPT2_SIZES)
    weights = without(read_safetensors(GPT2), ".attn.bias")
    assert_same_bits(exported(), weights | {"lm_head.weight": weights["wte.weight"]})


def test_fine_tuning_trains_a_new_head_on_the_features_of_the_base():
    want = expected("small/fine-tune")
    split = {"images": want["images"], "labels": np.arange(len(want["images"])) % 2}
    data = {f"{name}/{key}": split[key] for name in ("train", "test") for key in split}
    job = place("fine-tune.yaml", RESNET_SIZES, "examples/data/fashion.h5", data)
    changes = sets("data.train.image.rows=null", "data.train.label.rows=null", "train.log_every=1")
    lockstep("train", job, "--out", "run", "--init", RESNET, *changes, ranks=2)

    first, second = logged("run", "loss")
    assert second < first
    trained, head = parameters("run"), ("fc.weight", "fc.bias")
    base = without(read_safetensors(RESNET), "num_batches_tracked", *head)
    assert_same_bits(without(trained, *head), base)
    assert_matches(predictions("--layer", "features")["features"], want["features"])
