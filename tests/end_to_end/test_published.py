"""The jobs of examples/pretrained/ on the published weights. Those are 600 MB, which are downloaded
once into the build folder, unless HF_HUB_OFFLINE is set."""

import hashlib
import os
import shutil
from http.client import HTTPException
from urllib.request import urlopen

import pytest

from harness import BINARY
from pretrained import check_gpt2, check_resnet18, expected

SHA256 = {
    "timm/resnet18.a1_in1k": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "openai-community/gpt2": "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707",
}


def download(model, path):
    """Returns the checksum."""
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    patience = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "30"))
    checksum = hashlib.sha256()
    url = f"{hub}/{model}/resolve/main/model.safetensors"
    with urlopen(url, timeout=patience) as source, path.open("wb") as file:
        while block := source.read(1 << 20):
            checksum.update(block)
            file.write(block)
    return checksum.hexdigest()


def weights_of(model):
    path = BINARY.parent / "downloads" / model / "model.safetensors"
    if path.exists():
        return path
    if os.environ.get("HF_HUB_OFFLINE", "0") != "0":
        pytest.skip(f"HF_HUB_OFFLINE forbids downloading {model}")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    try:
        assert download(model, draft) == SHA256[model], f"the download of {model} is another file"
        return draft.rename(path)
    except (OSError, HTTPException) as error:
        pytest.skip(f"cannot download {model}: {error}")
    finally:
        draft.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _without_leaving_large_checkpoints(tmp_path):
    yield
    shutil.rmtree(tmp_path / "run", ignore_errors=True)


def test_resnet18_predicts_as_timm():
    check_resnet18(weights_of("timm/resnet18.a1_in1k"), expected("published/resnet18"), {})


def test_gpt2_predicts_as_transformers():
    check_gpt2(weights_of("openai-community/gpt2"), expected("published/gpt2"), {})
