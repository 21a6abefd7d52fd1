"""Writes what the tests of examples/pretrained/ compare with: small models with random weights
under the published names, and expected.h5, with inputs and the outputs of those and of the
published models. Only this script needs PyTorch, timm and transformers."""

from pathlib import Path

import h5py
import numpy as np
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.models.resnet import BasicBlock, ResNet

HERE = Path(__file__).parent
PHOTO = timm.get_pretrained_cfg("resnet18.a1_in1k")
TEXT = (
    "A run that is killed goes on where it stopped, when the same command is given again. Its "
    "result depends on the job and on the data, but not on the number of ranks. Each rank takes a "
    "share of every batch, and the ranks add up their gradients before they change the weights. "
    "Only the first rank reads the job and writes the checkpoints."
)
rng = np.random.default_rng(0)
torch.manual_seed(0)
torch.set_grad_enabled(False)


def randomized(model):
    """Also the norms and biases, whose usual ones and zeros would hide a mix-up."""
    for name, x in model.state_dict().items():
        if x.dim() == 1:
            x.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.3, 0.3)))
        elif x.dim() > 1:
            x.normal_(std=x[0].numel() ** -0.5)
    return model


def small_resnet():
    model = ResNet(BasicBlock, (2, 2, 2, 2), num_classes=7, channels=(4, 6, 8, 10))
    model.conv1 = torch.nn.Conv2d(3, 4, 7, 2, 3, bias=False)  # timm's stem always has 64 channels
    model.bn1, model.layer1[0] = torch.nn.BatchNorm2d(4), BasicBlock(4, 4)
    save_file(randomized(model).state_dict(), HERE / "resnet18.safetensors")
    return model


def small_gpt2():
    sizes = {"vocab_size": 50, "n_positions": 80, "n_embd": 16, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = randomized(transformers.GPT2LMHeadModel(config))
    masks = {f"h.{i}.attn.bias": torch.ones(1, 1, 4, 4).tril() for i in range(2)}  # as published
    save_file(model.transformer.state_dict() | masks, HERE / "gpt2.safetensors")
    return model


def normalized(images):
    x = (images / 255 - np.array(PHOTO.mean)) / np.array(PHOTO.std)
    return torch.from_numpy(x).movedim(-1, 1)


def enlarged(images, factor):
    return images.repeat(factor, axis=1).repeat(factor, axis=2)


def classified(model, images):
    return {"images": images, "output": model.double().eval()(normalized(images)).float()}


def described(model, images):
    x = normalized(enlarged(images, 3)[..., None])
    model = model.double().eval()
    return {"images": images, "features": model.global_pool(model.forward_features(x)).float()}


def continued(model, tokens, every):
    """Keeps the logits of one word in `every`."""
    x = torch.tensor(tokens[:65])
    logits = model.double().eval()(x[None, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits[0], x[1:])
    return {"tokens": x, "output": logits[..., ::every].float(), "every": every, "loss": loss}


def pictures(*shape):
    return rng.integers(256, size=shape, dtype="u1")


resnet, gpt2 = "timm/resnet18.a1_in1k", "openai-community/gpt2"
small = small_resnet()
groups = {
    "small/resnet18": classified(small, pictures(2, 37, 46, 3)),
    "small/fine-tune": described(small, pictures(6, 28, 28)),
    "small/gpt2": continued(small_gpt2(), rng.integers(50, size=65), 1),
    "published/resnet18": classified(
        timm.create_model(f"hf_hub:{resnet}", pretrained=True), enlarged(pictures(2, 14, 14, 3), 16)
    ),
    "published/gpt2": continued(
        transformers.GPT2LMHeadModel.from_pretrained(gpt2),
        transformers.AutoTokenizer.from_pretrained(gpt2).encode(TEXT),
        499,
    ),
}
with h5py.File(HERE / "expected.h5", "w") as file:
    file.attrs["versions"] = [f"{m.__name__} {m.__version__}" for m in (torch, timm, transformers)]
    for group, arrays in groups.items():
        for name, values in arrays.items():
            array = np.asarray(values)
            packed = {"compression": "gzip", "chunks": array.shape} if array.ndim else {}
            file.create_dataset(f"{group}/{name}", data=array, **packed)
