"""The manual's page on fine-tuning a language model, on the published weights."""

import os
import re

import pytest
import torch

from harness import ROOT


def test_the_logits_are_the_same_in_transformers(capsys):
    if os.environ.get("HF_HUB_OFFLINE", "0") != "0":
        pytest.skip("HF_HUB_OFFLINE forbids downloading the weights")
    page, names = (ROOT / "docs/fine-tuning.md").read_text(), {}
    exec("".join(re.findall(r"(?ms)^```python\n(.*?)^```", page)), names)
    assert float(capsys.readouterr().out.split()[-1]) < 2e-5

    load, tokens = names["AutoModelForCausalLM"].from_pretrained, names["tokens"]
    held_out = torch.tensor(tokens[-1024:]).reshape(16, 64)
    with torch.no_grad():
        before, after = (
            load(name)(held_out, labels=held_out).loss
            for name in (names["name"], "distilgpt2-science")
        )
    assert after < before - 0.3
