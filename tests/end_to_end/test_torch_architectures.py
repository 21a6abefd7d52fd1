"""Published architectures, built small by their own packages, train as they do in PyTorch."""

from importlib import import_module

import numpy as np
import pytest
import torch
from torch import nn

import lockstep
from harness import logged, train, write_job
from torch_models import assert_trains_alike, first

COUNT = 5
CASES = []


def reals(*shape):
    return lambda: torch.randn(COUNT, *shape)


def indices(limit, *shape):
    return lambda: torch.randint(limit, (COUNT, *shape))


def lengths(longest):
    return lambda: (torch.arange(longest) < torch.randint(2, longest + 1, (COUNT, 1))).long()


def add(name, path, arguments, inputs, quick=False):
    """`path` names a class or a function, which takes `arguments` by position or by name."""

    def build():
        package, _, member = path.rpartition(".")
        made = getattr(import_module(package), member)
        if package == "transformers":
            return made(made.config_class(**arguments))
        module = made(**arguments) if isinstance(arguments, dict) else made(*arguments)
        return OnGraphs(module) if package == "torch_geometric.nn" else module

    marks = [] if quick else [pytest.mark.exhaustive]
    CASES.append(pytest.param(build, inputs, id=name, marks=marks))


class OnGraphs(nn.Module):
    """Joins a batch of equally large graphs into one, as PyG's loader does."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, edges):
        offsets = torch.arange(len(x)).view(-1, 1, 1) * x.shape[1]
        y = self.network(x.reshape(-1, x.shape[2]), torch.cat(tuple(edges + offsets), dim=1))
        return y.view(*x.shape[:2], -1)


def timm(name, quick=False, **options):
    arguments = {"model_name": name, "num_classes": 4} | options
    add(name, "timm.create_model", arguments, {"x": reals(3, 64, 64)}, quick)


def language(name, quick=False, inputs=None, **options):
    sizes = {"vocab_size": 40, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    inputs = {"input_ids": indices(40, 10), "attention_mask": lengths(10)} | (inputs or {})
    add(name, f"transformers.{name}", sizes | options, inputs, quick)


def graphs(name, quick=False, **options):
    sizes = {"in_channels": 4, "hidden_channels": 12, "num_layers": 2, "out_channels": 2}
    inputs = {"x": reals(9, 4), "edges": indices(9, 2, 25)}
    add(name, f"torch_geometric.nn.{name}", sizes | options, inputs, quick)


SEQUENCE = {"input": reals(8, 5)}
add("lstm", "torch.nn.LSTM", (5, 6, 2, True, True, 0, True), SEQUENCE)
add("gru", "torch.nn.GRU", (5, 6, 2, True, True), SEQUENCE)
TRANSFORMER = {"d_model": 16, "nhead": 2, "num_encoder_layers": 2, "num_decoder_layers": 1}
TRANSFORMER |= {"dim_feedforward": 24, "batch_first": True}
add("transformer", "torch.nn.Transformer", TRANSFORMER, {"src": reals(7, 16), "tgt": reals(4, 16)})

timm("test_resnet")
timm("test_efficientnet")
timm("test_convnext")
timm("test_nfnet")
timm("test_vit", img_size=64)
timm("deit_tiny_distilled_patch16_224", img_size=64, depth=2)
timm("swin_tiny_patch4_window7_224", img_size=64, embed_dim=12, depths=(2, 2), window_size=4)
timm("mobilevit_xxs")
add("mixer", "timm.models.MlpMixer", (4, 32, 3, 8, 2, 16), {"x": reals(3, 32, 32)})
add("densenet", "torchvision.models.DenseNet", (6, (2, 2), 8), {"x": reals(3, 32, 32)})
add("mobilenet", "torchvision.models.mobilenet_v3_small", {}, {"x": reals(3, 64, 64)})

DECODER = {"decoder_input_ids": indices(40, 6)}
language("LlamaForCausalLM", quick=True, num_key_value_heads=2, head_dim=8)
language("BertForMaskedLM", quick=True)
language("Qwen2ForCausalLM", num_key_value_heads=2)
language("GPT2LMHeadModel")
language("DistilBertForSequenceClassification", hidden_dim=40)
language("T5ForConditionalGeneration", inputs=DECODER, d_kv=6, d_ff=40)
WHISPER = {"vocab_size": 40, "num_mel_bins": 6, "d_model": 24, "max_source_positions": 8}
WHISPER |= {f"{part}_{key}": 2 for part in ("encoder", "decoder") for key in ("layers", "ffn_dim")}
WHISPER |= {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")}
AUDIO = {"input_features": reals(6, 16)} | DECODER
add("whisper", "transformers.WhisperForConditionalGeneration", WHISPER, AUDIO)
PATCHES = {"num_input_channels": 2, "context_length": 24, "patch_length": 6, "patch_stride": 3}
PATCHES |= {"d_model": 16, "ffn_dim": 16, "num_hidden_layers": 2}
add("patch_tst", "transformers.PatchTSTModel", PATCHES, {"past_values": reals(24, 2)})

add("fno", "neuralop.models.FNO", ((6, 8), 2, 1, 10), {"x": reals(2, 18, 16)})
PADDED = {"n_modes": (4, 4, 4), "in_channels": 1, "out_channels": 2, "hidden_channels": 8}
add("fno_3d", "neuralop.models.FNO", PADDED | {"domain_padding": 0.25}, {"x": reals(1, 8, 12, 8)})
VOLUME = reals(1, 16, 16, 16)
add("unet_3d", "monai.networks.nets.UNet", (3, 1, 2, (4, 8, 8), (2, 2), 3, 3, 2), {"x": VOLUME})
add("segresnet", "monai.networks.nets.SegResNet", (3, 8, 1, 2), {"x": VOLUME})
add("unetr", "monai.networks.nets.UNETR", (1, 2, 32, 2, 12, 12, 2), {"x_in": reals(1, 32, 32, 32)})
DIFFUSION = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
DIFFUSION |= {"down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
DIFFUSION |= {"up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
NOISY = {"sample": reals(3, 8, 8), "timestep": indices(1000)}
add("diffusion_unet", "diffusers.UNet2DModel", DIFFUSION, NOISY)

graphs("GAT", quick=True, heads=2, v2=True)
graphs("GCN")
graphs("GIN")
graphs("GraphSAGE")


def without_dropout(module):
    """PyTorch's random numbers are not ours."""
    for part in module.modules():
        is_random = isinstance(part, nn.Dropout) or type(part).__name__ == "DropPath"
        for key in ("p", "drop_prob") if is_random else ("dropout", "attention_dropout"):
            if isinstance(getattr(part, key, None), float):
                setattr(part, key, 0.0)
    return module


def prepared(build, draws):
    torch.manual_seed(0)
    module, inputs = without_dropout(build()), {name: draw() for name, draw in draws.items()}
    with torch.no_grad():
        for parameter in module.parameters():  # one that is zero would hide what comes before it
            parameter += torch.randn_like(parameter) / 50
    return module, inputs


@pytest.mark.parametrize(("build", "draws"), CASES)
def test_it_trains_as_in_pytorch(build, draws):
    """Many of these compute in f32 in places, whatever their type."""
    module, inputs = prepared(build, draws)
    if not any(parameter.is_complex() for parameter in module.parameters()):
        inputs = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
        module.double()
    assert_trains_alike(module, inputs, 1e-3, steps=3, rate=0.002)


def test_a_language_model_trains_on_two_ranks_and_goes_back():
    module, inputs = prepared(*next(case.values for case in CASES if "Llama" in case.id))
    lockstep.from_torch(module, **inputs).save("nets/llama")
    data = {name: x.numpy() for name, x in inputs.items()} | {"y": inputs["input_ids"].roll(-1, 1)}
    write_job(data, data, layers=None, model="nets/llama.yaml", train={"dtype": "f32"})
    train("run", ranks=2)
    assert logged("run", "loss")[-1] < logged("run", "loss")[0]
    with lockstep.load("run/latest.h5") as network:
        module.load_state_dict(network.state_dict())
        np.testing.assert_allclose(
            network.predict(inputs), first(module(**inputs)).detach(), 0, 1e-5
        )
