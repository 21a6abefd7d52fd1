"""Each op that `from_torch` lowers gives PyTorch's values and gradients."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lockstep.torch_import import lower, table
from torch_models import assert_trains_alike

# x and y are [batch, 4, 6, 5], and x lies with its channels last. u is from 0.1 to 0.9. s is
# [batch, 6, 5], v is [batch, 2, 4, 3, 5] and z is complex. i is like x, and j is [batch, 7]; both
# are from 0 to 3. o is zeros with the gradient of x. An expression ends at a semicolon or a line
# break.
CASES = {
    "arithmetic": """
        x + y; x - 2; torch.add(x, y, alpha=3); 1 - x; x * y[:, :1]; x * 1; x / u; 2 / u; -x
        aten.add.Scalar(x, 2); aten.sub.Scalar(x, 2, 3); aten.mul.Scalar(x, 2)
        aten.div.Scalar(x, 2); x.div(u, rounding_mode="floor")
        (i - 2).div(2, rounding_mode="trunc"); i // 2; i / 2
        aten.div.Scalar_mode(x, 0.3, rounding_mode="trunc"); x % u; x % -0.3; x.fmod(u)
        (i - 2).fmod(2); u ** x; x ** 3; u ** -0.5; 2 ** x; x.abs(); x.atan2(y); x.maximum(y)
        x.minimum(y); x.clamp(-1, 0.5); x.clamp(min=y); x.clamp(max=0); x.angle(); x + x.detach()
        x * y.data; x * torch.no_grad()(torch.sin)(y); x * torch.ones(3).sum().item()
        x.float().double() > 0
    """,
    "functions": """
        x.exp(); x.expm1(); u.log(); u.log1p(); u.log2(); u.log10(); u.sqrt(); u.rsqrt(); x.erf()
        x.sin(); x.cos(); u.tan(); x.sinh(); x.cosh(); x.tanh(); u.asin(); u.acos(); x.atan()
        x.asinh(); (1 + u).acosh(); u.atanh(); x.floor(); x.ceil(); x.trunc(); x.round()
        (i / 2 - 1).round(); x.sign(); x.detach().log().isnan(); (1 / i).isinf(); (3 * x).long()
        x.detach().log().nan_to_num(); x.relu(); x.sigmoid(); F.silu(x); F.mish(x)
        F.leaky_relu(x, 0.2); F.relu6(4 * x); F.hardswish(x); F.gelu(x)
        F.gelu(x, approximate="tanh"); F.elu(x); F.selu(x); F.celu(x, 2); F.softplus(x)
        F.softplus(x, 2, 1); F.prelu(x, w.channels); F.glu(x, 1); F.logsigmoid(x)
        x.erfc(); x.exp2(); x.hypot(y); x.logaddexp(y); F.hardsigmoid(3 * x.detach())
    """,
    "logic": """
        x == x.relu(); i == 2; x != x.relu(); i != 2; x < y; x < 0; x <= y; i <= 1; x > y; x > 0
        x >= y; i >= 1; torch.where(x > 0, x, y); x.masked_fill(i == 0, -3); i.logical_not()
        i.logical_or(x > 0); i.logical_and(x.relu()); i.logical_xor(x > 0); (x > 0) & (y > 0)
        (x > 0) | (y > 0); ~(x > 0); (x > 0) ^ (y > 0); i & 1; i & 2; i | 1; i ^ 1; ~i
        i & i.flip(1); (x > 0) + (y > 0); i.bool(); (x > 0).double() + (y > 0).double(); x.tril()
        torch.full_like(x, 2) * y
    """,
    "reductions": """
        x.sum(1); x.sum((1, -1), keepdim=True); x.mean((2, 3)); x.amax(2); x.amin((1, 3))
        x.prod(-1); (x * (i > 0)).prod(2); x.logsumexp(1); x.var(1); x.var((1, 2), correction=0)
        x.std(-1, keepdim=True); (x > 1).any(1); (x > 1).any((1, 2)); (x > -1).all(-1)
        x[:, :1].expand(-1, 3, -1, -1).sum(1)
        each(lambda x: torch.stack([x.mean(), x[0, 0].prod(), x.max(), x.min(), x.sum()]), x)
        each(torch.any, x > 2)
        x.norm(dim=1); x.norm(1, dim=2); x.norm(3, dim=3); x.norm(torch.inf, dim=1)
        (x * 0).norm(dim=1); F.normalize(x); torch.cdist(s, y[:, 0]); torch.cdist(s, y[:, 0], 1)
        each(F.pdist, s); x.softmax(1); x.log_softmax(-1); x.cumsum(2); i.cumsum(1); x.argmax(1)
        i.argmin(-1, keepdim=True); x.max(1); x.relu().min(2, keepdim=True); x.sort(1)
        i.sort(stable=True, descending=True); x.topk(2, 2); x.topk(3, largest=False)
        each(torch.argmax, x)
        torch.var_mean(x, 1); x.cumprod(2); x.median(2); torch.bucketize(y, torch.arange(3.0))
        x.cummax(2); x.cummin(1); x.logcumsumexp(3); each(torch.median, x); torch.std_mean(x, 1)
    """,
    "ties": """
        o.std(1); (o + 0.1).std((2, 3)); o.norm(0.5, dim=1); o.norm(-1, dim=1); o.atan2(2 * o)
        torch.complex(o, 2 * o).angle(); (o + i / 4).sinc(); F.hardswish(o + 3 * i - 3)
        F.hardsigmoid(o + 6 * i - 3); o.logaddexp(2 * o); (o + i).max(1); (o + i).min(2)
        F.max_pool2d(o + i, 2, 1, 1, 2); F.adaptive_max_pool2d(o + i, (4, 2)); (o + i).cummax(2)
        (o + i).median(2); each(torch.median, o + i); o.scatter_reduce(2, i, 2 * o, "amax")
        (o + i).scatter_reduce(2, i, 2 * o + 1, "amin")
        F.embedding_bag(j, w.table - w.table.detach(), mode="max")
    """,
    "shapes": """
        x.reshape(-1, 8, 15); x.flatten(2).unflatten(2, (3, 10)); x.permute(0, 3, 1, 2).contiguous()
        x.flatten(0, 1).softmax(1).unflatten(0, (-1, 4))
        x.transpose(0, 2).cumsum(0).transpose(0, 2); x[:, None].squeeze(1)
        x[:, :1, :1].squeeze((1, 2)); x[:, 1:, ::2, -2:]; x[:, -1]; x[...]; x[:, 2:2]
        x[:, :1].expand(-1, 3, -1, -1).flatten(1, 2); x.split([1, 0, 3], 1); x.chunk(2, 2)
        x.unbind(1); torch.cat([x, y, torch.ones_like(x)], 2); torch.stack([x, y], -1)
        x.repeat(1, 2, 1, 3); x.repeat_interleave(2, 1); x.flip(1, 3); x.roll((1, -2), (1, 2))
        x.unfold(2, 3, 2); x.diagonal(1, 1, 2); each(lambda y: y.roll(7), y)
        each(lambda y: y.clone().as_strided((3, 2), (7, 2), 1), y); F.pad(x, (1, 2, -1, 0), value=3)
        F.pixel_shuffle(x, 2); F.unfold(x, 2); F.fold(x[:, :, :, 0], (3, 4), 2)
        [F.pad(t, (1, 2) * (t.ndim - 2), m) for t in (s, x, v) for m in MODES]
        assign(x, (slice(None), 1), s); assign(x, (..., slice(1, 3)), y[..., :1])
        assign(x, (..., slice(0, 5, 2)), 1)
    """,
    "indices": """
        x[:, [2, 0, -1]]; x[:, [0, 1], :, [4, 2]].transpose(0, 1)
        x[:, :, torch.eye(6, 5, dtype=torch.bool)]; x[rows(j), j]; x[rows(j), j - 4, j.flip(1)]
        w.table[j]; x.index_select(2, torch.tensor([1, 3, 5]))
        each(lambda x, j: x.index_select(1, j), x, j); x.gather(1, i); x.gather(3, i[:, :2, :3])
        s.gather(1, j[..., None].expand(-1, -1, 5)); F.one_hot(j, 4)
        F.embedding(j, w.table, padding_idx=1)
        [F.embedding_bag(j, w.table, mode=m) for m in ("sum", "mean", "max")]
        F.embedding(j, w.table * 2, padding_idx=1)
        x.scatter(2, y.argsort(2)[:, :, :2], y[:, :, 3:5]); x.scatter(1, i, 2.5)
        x.scatter_add(2, i, y); s.scatter_add(1, j[:, :6, None].expand(-1, -1, 5), y[:, 0])
        [x.scatter_reduce(2, i, y, r, include_self=o) for r in REDUCTIONS for o in (True, False)]
        s.index_put((rows(j), j[:, :6]), y[:, 0], accumulate=True)
        assign(x, (slice(None), [3, 1]), y[:, :2]); assign(x, y > 0, 2)
        each(lambda x, y: x.masked_scatter(y > 0, y), x, y)
        F.grid_sample(x, y[..., :2] / 2, align_corners=False)
        F.grid_sample(x, y[..., :2] * 2, padding_mode="reflection", align_corners=False)
        each(lambda s, j: s.index_add(0, j[j > 0], s[j[j > 0] + 1] * 2), s, j)
        each(lambda s, j: mean_of_next(s, torch.cat([j[j > 1], j])), s, j)
    """,
    "products": """
        w.dense(x); w.dense(x[:, 0, 0]); F.linear(x, w.table * 2, w.channels); x @ w.table.T
        s.mT @ y[:, 0]; x @ s[:, None].mT; x @ w.table[0]; w.table @ s.mT; s.bmm(s.mT)
        s[:, 0].mm(w.table.T); F.linear(x, w.table)
        torch.addmm(w.dense.bias, s[:, 0], w.dense.weight.T)
        torch.addmm(s[:, 1, :4], s[:, 0], w.table.T, beta=2, alpha=3)
        torch.einsum("bchw,bhw->bc", x, s); torch.einsum("...ii", x[:, :, :5])
        torch.einsum("bchw,cw,b...w->b...h", x, w.table, s)
        F.bilinear(s, y[:, 0], w.table[:, None] * w.table[:, :, None], w.channels)
    """,
    "attention": """
        attend(x, y, y); attend(x, y, y, is_causal=True, scale=0.3)
        attend(x[:, :, :2], y, y[..., :3], is_causal=True)
        attend(x, y[:, :2], x[:, 2:], enable_gqa=True); attend(x, y[:, :1], y[:, 1:2])
        attend(v, v, v); attend(x, y, y, (j > 0)[:, None, None, :6])
        attend(x, y, y, (j > 1)[:, None, None, :6] & TRIANGLE); attend(x, y, y, TRIANGLE.T)
        attend(x, y, y, (s @ s.mT)[:, None]); attend(x, y, y, (i[..., :1] * i[..., :1].mT) > 1)
        attend(x, y, y, (i[..., :1] * i[..., :1].mT).double().log())
        attend(x, y, y, TRIANGLE.double().log())
        attend(*y.flatten(2).unflatten(2, (3, 2, 5)).permute(2, 0, 3, 1, 4))
        w.attention(s, s, y[:, 0])
    """,
    "convolutions": """
        w.conv1(s); w.conv2(x); w.conv3(v); w.transposed(x); w.grouped(x); w.conv2(x[:, :, :1, :1])
        F.conv2d(x, w.conv2.weight * 2, w.conv2.bias, (2, 1), (1, 2), 2, 2)
        F.conv2d(x, w.conv2.weight[:, :, :2], None, 1, "same", 1, 2)
        w.conv1(x.flatten(0, 1)).unflatten(0, (-1, 4))
        F.conv_transpose2d(x, -w.transposed.weight, None, 2, 3, 1)
    """,
    "pools": """
        F.max_pool1d(s, 2); F.max_pool2d(x, 3, 2, 1); F.max_pool2d(x, 2, ceil_mode=True)
        F.max_pool3d(v, 2, 1); F.max_pool2d(x, 2, 1, 1, 2); F.max_pool2d(s, 2); F.avg_pool1d(s, 2)
        F.adaptive_avg_pool1d(s, 3); F.avg_pool2d(x, 3, 2, 1); F.avg_pool3d(v, 2)
        F.avg_pool2d(x, 3, 2, 1, True, False); F.avg_pool2d(x, 2, divisor_override=3)
        F.adaptive_avg_pool2d(x, (3, 5)); F.adaptive_avg_pool2d(x, 1)
        F.adaptive_avg_pool2d(x, (4, 7)); F.adaptive_avg_pool3d(v, 2); F.adaptive_max_pool2d(x, 1)
        F.adaptive_max_pool2d(x, (4, 2)); F.adaptive_max_pool3d(v, 2)
        [F.interpolate(t, scale_factor=f, mode=m) for t in (s, x, v) for f, m in NEAREST]
        F.interpolate(s, 7, mode="linear"); F.interpolate(v, scale_factor=2, mode="trilinear")
        F.interpolate(x, (12, 10), mode="bilinear", align_corners=True)
        F.interpolate(x, scale_factor=1.7, mode="bicubic")
        [F.interpolate(x, (4, 3), mode=m, antialias=True) for m in ("bilinear", "bicubic")]
    """,
    "norms": """
        w.layer(x); F.layer_norm(x, (6, 5))
        torch.native_layer_norm(x, (5,), w.table[0], None, 0.1)[0]; w.rms(x)
        F.rms_norm(x, (6, 5), eps=0.1); w.group(x); F.group_norm(x, 2)
        F.instance_norm(x, weight=w.channels); w.group(v.flatten(0, 1)).unflatten(0, (-1, 2))
        w.batch(x); w.plain(x[:, :, 0, 0]); F.batch_norm(x, w.mean, w.mean + 1, w.channels)
        F.batch_norm(x, w.mean, w.variance)
        s @ F.batch_norm(w.table[None], None, None, training=True)[0].T
    """,
    "recurrent": """
        states(*w.lstm(s)); states(*w.gru(s)); w.rnn(s.transpose(0, 1))[0].transpose(0, 1)
        w.projected(s)[0]; w.lstm(s, tuple(t[:, :, 0, :3].transpose(0, 1) for t in (x, y)))[0]
        w.gru(s, x[None, :, 0, 0, :3])[0]
    """,
    "complex": """
        z + y; z - z.flip(1); z * z.roll(1, 2); z * u; 2j * z; z / u; x / z; -z; z.abs(); z.angle()
        z.exp(); z.conj() * 1; torch.polar(u, x); torch.view_as_complex(x[..., :2].contiguous())
        z.real + z.imag; z.sum(1); z.mean(-1); z[:, 1:, 0].mT; z[:, [2, 0]]
        torch.cat([z, z * 2], -1); z.split(2, 1); F.pad(z, (1, 0)); x.to(z.dtype); z @ z.mT
        torch.einsum("bihw,oih,bihw->bow", z, w.modes, z); assign(z, (slice(None), 1), s)
    """,
    "fourier": """
        torch.fft.rfft2(x); torch.fft.rfft(x, 8, 2, "ortho"); torch.fft.fftn(z, dim=(1, 3))
        torch.fft.fft(x).real; torch.fft.ifft2(z, norm="forward"); torch.fft.irfft2(z)
        torch.fft.irfftn(z, (4, 7), (1, 2))
        torch.fft.fftshift(torch.fft.rfftn(v, dim=(2, 3, 4)), (2, 3))[:, :, 1:3, :, :2]
        torch.fft.irfft2(assign(torch.zeros_like(z), (..., slice(2, 5), slice(2)), z[..., :3, :2]))
        torch.fft.irfft2(torch.fft.rfft2(x), (9, 12))
        torch.fft.irfft(F.pad(torch.fft.rfft(s), (0, 2)))
    """,
}
RANDOM = {"native_dropout", "bernoulli", "rand", "rand_like", "randn", "randn_like"}


def each(function, *batches):
    return torch.stack([function(*example) for example in zip(*batches, strict=True)])


def assign(x, index, values):
    x = x.clone()
    x[index] = values
    return x


def mean_of_next(rows, index):
    return rows.scatter_reduce(0, index[:, None].expand(-1, 5), rows[index + 1], "mean")


def states(y, last):
    return y, [x.transpose(0, 1) for x in (last if isinstance(last, tuple) else [last])]


NAMES = {
    "states": states,
    "mean_of_next": mean_of_next,
    "MODES": ("reflect", "replicate", "circular"),
    "NEAREST": ((2, "nearest"), (1.5, "nearest-exact")),
    "torch": torch,
    "F": F,
    "aten": torch.ops.aten,
    "each": each,
    "assign": assign,
    "attend": F.scaled_dot_product_attention,
    "rows": lambda x: torch.arange(len(x))[:, None],
    "REDUCTIONS": ("sum", "mean", "amax", "amin"),
    "TRIANGLE": torch.ones(6, 6, dtype=torch.bool).tril(),
}


def flattened(result, count):
    if not isinstance(result, torch.Tensor):
        return [part for x in result for part in flattened(x, count)]
    result = torch.view_as_real(result) if result.is_complex() else result.double()
    return [result.reshape(count, result.numel() // count)]


class Expressions(nn.Module):
    """The gradients of the offsets are those of the operands."""

    def __init__(self, text):
        super().__init__()
        self.expressions = [
            part.strip() for part in text.replace("\n", ";").split(";") if part.strip()
        ]
        self.offsets = nn.Parameter(torch.zeros(2, 4, 6, 5))
        parts = {
            "channels": nn.Parameter(torch.randn(4)),
            "table": nn.Parameter(torch.randn(4, 5)),
            "modes": nn.Parameter(torch.randn(3, 4, 6, dtype=torch.complex128)),
            "dense": nn.Linear(5, 3),
            "attention": nn.MultiheadAttention(5, 1, batch_first=True),
            "conv1": nn.Conv1d(6, 2, 2, dilation=2),
            "conv2": nn.Conv2d(4, 6, 3, (1, 2), 1, groups=2),
            "conv3": nn.Conv3d(2, 3, 2, bias=False, padding=1, padding_mode="circular"),
            "transposed": nn.ConvTranspose2d(4, 3, 3, 2, 1, 1),
            "grouped": nn.ConvTranspose2d(4, 2, 2, (3, 1), dilation=2, groups=2),
            "layer": nn.LayerNorm(5),
            "rms": nn.RMSNorm(5, 1e-5),
            "group": nn.GroupNorm(2, 4),
            "batch": nn.BatchNorm2d(4, momentum=0.3),
            "plain": nn.BatchNorm1d(4, affine=False),
            "lstm": nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True),
            "gru": nn.GRU(5, 3, batch_first=True, bias=False),
            "rnn": nn.RNN(5, 3),
            "projected": nn.LSTM(5, 3, proj_size=2, batch_first=True),
        }
        for name, part in parts.items():
            if f"w.{name}" in text:
                setattr(self, name, part)
        self.register_buffer("mean", torch.rand(4))
        self.register_buffer("variance", torch.rand(4))

    def forward(self, a, b, i, j):
        x, y = a.permute(0, 3, 1, 2) + self.offsets[0], b + self.offsets[1]
        names = NAMES | {"x": x, "y": y, "u": 0.1 + 0.8 * y.sigmoid(), "s": x[:, 0], "w": self}
        names |= {
            "v": x.unflatten(2, (2, 3)).transpose(1, 2),
            "z": torch.complex(x, y),
            "o": x - x.detach(),
            "i": i,
            "j": j,
        }
        results = [eval(expression, names) for expression in self.expressions]
        return torch.cat(flattened(results, len(a)), 1)


@functools.cache
def check(text):
    """Returns the ops that it has put through the table."""
    torch.manual_seed(0)
    inputs = {"a": torch.randn(5, 6, 5, 4).double(), "b": torch.randn(5, 4, 6, 5).double()}
    inputs |= {"i": torch.randint(4, (5, 4, 6, 5)), "j": torch.randint(4, (5, 7))}
    seen, look_up = set(), lower._look_up
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lower, "_look_up", lambda op, x: seen.add(op.target) or look_up(op, x))
        assert_trains_alike(Expressions(text).double(), inputs, 1e-9)
    return seen


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case):
    try:
        check(CASES[case])
    except Exception as error:
        failures = {}
        for expression in Expressions(CASES[case]).expressions:
            try:
                check(f"x; {expression}")
            except Exception as own:
                failures[expression] = " ".join(repr(own).split())[:300]
        raise AssertionError("\n".join(f"{k}: {v}" for k, v in failures.items())) from error


def test_the_cases_have_every_op_of_the_table():
    """But for the random ones, which test_torch_conversion.py has."""
    seen = set().union(*map(check, CASES.values()))
    left = [op for op, row in table.TABLE.items() if op not in seen and row is not table.DECOMPOSED]
    assert [str(op) for op in left if op.overloadpacket.__name__ not in RANDOM] == []
