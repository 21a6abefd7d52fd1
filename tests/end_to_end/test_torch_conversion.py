"""What `from_torch` promises beside the values of ops: names, modes, randomness and refusals."""

import copy
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

import lockstep
from lockstep.torch_import import ConversionError
from torch_models import assert_trains_alike, trainer_for


class Function(nn.Module):
    """Gives the function itself and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def layers_of(model):
    return yaml.safe_load(model.text)["layers"]


def test_a_cnn_is_built_in_layers_with_one_transpose():
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 1, bias=False),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(6, 2),
    )
    assert layers_of(lockstep.from_torch(module, input=torch.randn(2, 3, 8, 8))) == [
        {"name": "0.view", "formula": "transpose(input, (1, 2, 0))"},
        {"name": "0", "type": "conv2d", "channels": 4, "kernel": 3, "padding": 1},
        {"name": "1", "type": "batch_norm", "activation": "relu"},
        {"name": "3.max_pool2d", "type": "max_pool2d", "kernel": 2},
        {"name": "4", "type": "conv2d", "channels": 6, "kernel": 1, "bias": False},
        {"name": "5.mean", "formula": "mean(_, axis=(0, 1), keepdims=True)[0, 0]"},
        {"name": "7.dropout", "type": "dropout", "rate": 0.25},
        {"name": "8", "type": "dense", "units": 2},
    ]


def test_attention_is_fused_and_reads_its_projection_in_place():
    module = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    layers = layers_of(lockstep.from_torch(module, src=torch.randn(2, 5, 8)))
    assert [layer.get("type", "+") for layer in layers] == [
        *("dense", "attention", "dense", "+", "layer_norm"),
        *("dense", "dense", "+", "layer_norm"),
    ]
    assert layers[1]["packed"]


def test_a_padding_mask_keeps_attention_fused():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    module = Function(lambda m, x: m.layer(x, src_key_padding_mask=x[..., 0] > 0.5), layer=layer)
    x = torch.randn(3, 5, 8).double()
    x[:, 0, 0] = 0
    with torch.overrides.BaseTorchFunctionMode():  # which turns off PyTorch's path for inference
        model = assert_trains_alike(module.double(), {"x": x}, 1e-9)
    assert {"mask", "attention"} <= {layer.get("type") for layer in layers_of(model)}


def test_a_written_out_rms_norm_becomes_the_layer():
    def norm(m, x):
        return m.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3))

    module = Function(norm, gain=nn.Parameter(torch.randn(4))).double()
    model = assert_trains_alike(module, {"x": torch.randn(3, 2, 4).double()}, 1e-9)
    assert [layer.get("type") for layer in layers_of(model)] == ["rms_norm"]


def test_a_spectral_convolution_computes_only_its_modes():
    def convolve(m, x):
        spectrum = torch.zeros(len(x), 2, 32, 17, dtype=torch.complex128)
        kept = torch.fft.rfft2(x)[:, :, :3, :4]
        spectrum[:, :, :3, :4] = torch.einsum("bixy,ioxy->boxy", kept, m.weight)
        return torch.fft.irfft2(spectrum)

    module = Function(convolve, weight=nn.Parameter(torch.randn(2, 2, 3, 4).to(torch.complex128)))
    model = assert_trains_alike(module, {"x": torch.randn(3, 2, 32, 32).double()}, 1e-9)
    shapes = sorted(array.shape for array in model.parameters.values())
    assert shapes == [(2, 2, 3, 4, 2), (6, 64), (8, 32), (32, 8), (64, 6)]


def test_tied_frozen_and_unused_parameters_keep_their_names():
    def forward(m, x):
        return m.output(m.norm(m.twice(m.twice(m.index(x))) * m.scales[0] + m.shift + m.mask))

    parts = {"index": nn.Embedding(7, 4), "output": nn.Linear(4, 7), "twice": nn.Linear(4, 4)}
    parts |= {"spare": nn.Linear(2, 2), "norm": nn.BatchNorm1d(4).requires_grad_(False)}
    module = Function(forward, scales=nn.ParameterList([torch.tensor(2.0)]), **parts)
    module.output.weight = module.index.weight
    module.twice.bias.requires_grad_(False)
    module.register_buffer("shift", torch.randn(4))
    module.register_buffer("mask", torch.randn(4), persistent=False)
    model = assert_trains_alike(module.double(), {"x": torch.arange(6)}, 1e-9, steps=2, rate=0.1)
    assert "index.weight" in model.parameters
    assert "output.weight" not in model.parameters


def test_a_part_in_evaluation_stays_so_and_a_whole_module_does_not():
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3).requires_grad_(False).eval())
    x = torch.randn(4, 3)
    assert layers_of(lockstep.from_torch(module, input=x))[1]["frozen"]
    assert "frozen" not in layers_of(lockstep.from_torch(module.eval(), input=x))[1]


def test_the_module_and_the_random_state_are_left_alone():
    module = nn.Sequential(nn.ReLU(True), nn.BatchNorm1d(3), nn.Dropout()).eval()
    x = torch.randn(1, 3, 2)
    before, given, state = copy.deepcopy(module.state_dict()), x.clone(), torch.get_rng_state()
    lockstep.from_torch(module, input=x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(x, given)
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(part.training for part in module.modules())


def test_further_outputs_are_named_layers_and_half_types_are_widened():
    def forward(m, x):
        y = m.dense(x.to(m.dense.weight.dtype))
        return {"logits": y, "scores": [y.softmax(-1), None, x], "penalty": y.square().mean()}

    module, x = Function(forward, dense=nn.Linear(3, 2)).bfloat16(), np.ones((2, 3), "f4")
    with pytest.warns(UserWarning, match="leaves out 'penalty'"):
        model = lockstep.from_torch(module, x=x)
    assert model.outputs[1:] == ("scores_0", "scores_2")
    wanted = copy.deepcopy(module).float()(torch.tensor(x))
    with trainer_for(model, x[:, :2]) as trainer:
        np.testing.assert_allclose(trainer.predict(x=x), wanted["logits"].detach(), 1e-6)
        found = trainer.predict(x=x, layer="scores_0")
    np.testing.assert_allclose(found, wanted["scores"][0].detach(), 1e-6)


def test_a_cast_to_16_bits_is_left_to_the_job():
    module, x = Function(lambda m, x: x.bfloat16().float()), np.full((2, 1), 1 + 2**-8, "f4")
    with trainer_for(lockstep.from_torch(module, x=x), x) as trainer:
        assert np.array_equal(trainer.predict(x=x), x)


def drop_path(m, x):
    return x * x.new_empty(len(x), 1, 1).bernoulli_(0.75) / 0.75 if m.training else x


def drop_path_by_floor(m, x):
    return x / 0.75 * (0.75 + torch.rand(len(x), 1, 1)).floor_() if m.training else x


def attend(m, x):
    ones = x[:, None, :1]
    return F.scaled_dot_product_attention(x[:, None], ones, ones, dropout_p=0.25 * m.training)[:, 0]


# A function of ones, the mean square of its result in training, and whether evaluation draws.
RANDOM = {
    "dropout": (lambda m, x: F.dropout(x, 0.25, m.training), 4 / 3, False),
    "channels": (lambda m, x: F.dropout1d(x, 0.25, m.training), 4 / 3, False),
    "attention": (attend, 4 / 3, False),
    "drop_path": (drop_path, 4 / 3, False),
    "drop_path_by_floor": (drop_path_by_floor, 4 / 3, False),
    "mask": (lambda m, x: x * (torch.rand_like(x) > 0.25) if m.training else x, 3 / 4, False),
    "labels": (lambda m, x: x + (torch.rand_like(x) < 0.25) if m.training else x, 7 / 4, False),
    "noise": (lambda m, x: x + 2 * torch.randn_like(x) if m.training else x, 5, False),
    "normal": (lambda m, x: x + torch.randn(x.shape) + torch.randn_like(x), 3, True),
    "uniform": (lambda m, x: torch.rand(x.shape) + torch.rand_like(x), 7 / 6, True),
    "bernoulli": (lambda m, x: torch.bernoulli(x / 4), 1 / 4, True),
    "monte_carlo": (lambda m, x: F.dropout(x, 0.25, True), 4 / 3, True),
}


@pytest.mark.parametrize("case", RANDOM)
def test_random_ops_stay_random(case):
    function, mean_square, draws = RANDOM[case]
    module = Function(lambda m, x: function(m, x * m.one), one=nn.Parameter(torch.ones(())))
    x = np.ones((20000, 2, 3), "f4")
    with trainer_for(lockstep.from_torch(module, x=x[:2]), x, rate=0) as trainer:
        losses = [trainer.step(x=x, target=0 * x) for _ in range(2)]
        found = trainer.predict(x=x)
    assert losses[0] != losses[1]
    np.testing.assert_allclose(losses, mean_square, 0.03)
    np.testing.assert_allclose(np.mean(found**2), mean_square if draws else 1, 0.03 * draws + 1e-6)


def count_calls(m, x):
    m.calls += 1
    return x


class Scaled(torch.autograd.Function):
    """Its gradient is the true one for a factor of 1."""

    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2 * context.factor, None


def test_a_function_with_the_true_gradient_is_converted():
    module = Function(lambda m, x: Scaled.apply(m.dense(x), 1), dense=nn.Linear(4, 2))
    assert_trains_alike(module.double(), {"x": torch.randn(3, 4).double()}, 1e-9)


@pytest.mark.parametrize("shape", [(5, 3), (5, 3, 4)])
def test_a_batch_norm_moves_its_statistics_in_each_call(shape):
    def forward(m, x):
        first, second = m.norm(x), m.norm((2 * x + 5)[..., :3])
        return m.norm(second.square())[..., :3] + first[..., :3]

    module = Function(forward, norm=nn.BatchNorm1d(3, momentum=0.3)).double()
    assert_trains_alike(module, {"x": torch.randn(shape).double()}, 1e-9, steps=2, rate=0.1)


def test_a_distribution_is_converted_and_validates_again_afterwards():
    module = Function(
        lambda m, x: torch.distributions.Normal(m.dense(x), 2.0).log_prob(x), dense=nn.Linear(3, 3)
    )
    assert_trains_alike(module.double(), {"x": torch.randn(3, 3).double()}, 1e-9)
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0.0, -1.0)


def hooked(x, find):
    if x.requires_grad:
        find(x)(lambda *_: None)
    return x


STEPS = itertools.count()
REFUSED = {
    "register_hook in module 'inner': hooks": lambda m, x: hooked(x, lambda x: x.register_hook),
    "hook of AddmmBackward0 in module 'dense'": lambda m, x: hooked(
        x, lambda x: x.grad_fn.register_prehook
    ),
    "linalg_inv_ex.default in module 'inner': Lockstep has no": lambda m, x: torch.linalg.inv(
        x[:, :4].reshape(-1, 2, 2)
    ),
    "in module 'inner': it fails on the examples: RuntimeError": lambda m, x: x.view(7),
    "aten.add.Tensor in module 'inner': it gives another result": lambda m, x: x + next(STEPS),
    "in module 'inner.norm': .* give it a momentum": lambda m, x: m.norm(x),
    "in module 'inner.twice': .* each call must lead": lambda m, x: [m.twice(x), m.twice(-x)][1],
    "in module 'inner': it reads running statistics": lambda m, x: (
        m.twice(x) + m.twice.running_mean
    ),
    "Scaled in module 'inner': its `backward` is not": lambda m, x: Scaled.apply(x, -1),
    "relu_ in module 'inner': .* under no_grad": lambda m, x: torch.no_grad()(torch.relu_)(x),
    "aten.rand_like in module 'inner': it draws only in training": lambda m, x: (
        x + torch.rand_like(x) / 1e9 if m.training else x
    ),
    "aten.mean.dim in module 'inner': it mixes": lambda m, x: x - x.mean(0),
    "aten.mm.default in module 'inner': it mixes": lambda m, x: x @ x.T,
    "aten.amax.default in module 'inner': it mixes": lambda m, x: x / x.amax(0),
    "aten.flip.default in module 'inner': it mixes": lambda m, x: x.flip(0),
    "aten.cumsum.default in module 'inner': it mixes": lambda m, x: x.cumsum(0),
    "aten.roll.default in module 'inner': it mixes": lambda m, x: x.roll(int(m.training), 0),
    "batch_norm.* in module 'inner': it mixes": lambda m, x: F.batch_norm(
        x, None, None, training=True
    ),
    "aten.sum.default in module 'inner': it mixes": lambda m, x: x.sum(),
    "in module 'inner': it branches on data": lambda m, x: x if x[0, 0] > -99 else -x,
    "autograd.grad in module 'inner': derivatives": lambda m, x: torch.autograd.grad(x.sum(), x)[0],
    "aten.lgamma.default in module 'inner': Lockstep has no": lambda m, x: x.lgamma(),
    "aten.sqrt.default in module 'inner': .* complex": lambda m, x: torch.fft.fft(x).sqrt().real,
    "in module 'inner': it uses a size that depends on data": lambda m, x: torch.stack(
        [row[row > 0].mean() for row in x]
    ),
    "in module 'inner': it changes 'inner.calls'": count_calls,
    "differs from the module's result .* size of the batch": lambda m, x: x / len(x),
    "differs from the module's result .* differ in training": lambda m, x: x + m.training,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_converted_is_refused_by_name(message, capfd):
    inner = Function(
        REFUSED[message], norm=nn.BatchNorm1d(8, momentum=None), twice=nn.BatchNorm1d(8)
    )
    inner.register_buffer("calls", torch.zeros(()))
    module = Function(lambda m, x: m.inner(m.dense(x)), dense=nn.Linear(4, 8), inner=inner)
    with pytest.raises(ConversionError, match=message):
        lockstep.from_torch(module, x=torch.randn(2, 4))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "find",
    [
        lambda part: part.register_full_backward_hook,
        lambda part: part.register_full_backward_pre_hook,
        lambda part: part.weight.register_hook,
        lambda part: part.bias.register_post_accumulate_grad_hook,
    ],
)
def test_a_registered_gradient_hook_is_refused(find):
    module = nn.Sequential(nn.Linear(2, 2)).half()
    find(module[0])(lambda *_: None)
    with pytest.raises(ConversionError, match=r"hook.* in module '0'"):
        lockstep.from_torch(module, input=torch.ones(2, 2))


def test_mixing_shows_in_a_single_example_of_zeros():
    module = Function(lambda m, x: m.dense(x - x.mean(0)), dense=nn.Linear(4, 4))
    with pytest.raises(ConversionError, match="it mixes"):
        lockstep.from_torch(module, x=torch.zeros(1, 4))


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ({}, "first axis of one size"),
        ({"x": torch.ones(2, 4), "y": torch.ones(3, 4)}, "first axis of one size"),
        ({"x": [torch.ones(2, 4)]}, "an argument of its own"),
        ({"image": torch.ones(2, 4)}, r"takes \(x\)"),
    ],
)
def test_bad_examples_are_refused(examples, message):
    with pytest.raises(ConversionError, match=message):
        lockstep.from_torch(Function(lambda m, x: x), **examples)


def test_another_length_is_refused():
    model = lockstep.from_torch(nn.GRU(2, 3, batch_first=True), input=torch.randn(2, 4, 2))
    job = {
        "data": {"train": {"input": np.zeros((5, 6, 2))}},
        "model": model,
        "losses": [{"type": "mse", "target": 0}],
        "train": {"batch_size": 5, "steps": 1, "optimizer": "sgd"},
    }
    with pytest.raises(lockstep.InvalidError, match=r"allows only \[4, 2\]"):
        lockstep.train(job)


def test_the_manual_lists_the_missing_ops():
    command = [sys.executable, "-m", "lockstep.torch_import"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    manual = (Path(__file__).resolve().parents[2] / "docs/from-torch.md").read_text()
    assert listing[listing.index("Missing") :] in manual
