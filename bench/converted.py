#!/usr/bin/env python3
"""The training speed of models from `lockstep.from_torch`, as a multiple of a rival's.

The rival of `resnet` and `gpt` is the hand-written job, and that of the others is eager PyTorch in
its better memory format. Each side is one process, with a thread for each core.

Run it with a Python that has torch, timm, transformers, neuraloperator and monai.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import peer
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import compare
import data

BATCHES = 4  # in the data


class Workload(NamedTuple):
    package: str
    build: Callable[[Any], nn.Module]
    batch: int
    inputs: dict[str, tuple[int, ...]]
    classes: int | None  # None is a regression


TOKENS: dict[str, tuple[int, ...]] = {"input_ids": (128,), "attention_mask": (128,)}
WORKLOADS = {
    "vit": Workload(
        "timm", lambda m: m.create_model("vit_small_patch16_224"), 8, {"x": (3, 224, 224)}, 1000
    ),
    "convnext": Workload(
        "timm", lambda m: m.create_model("convnext_tiny"), 8, {"x": (3, 224, 224)}, 1000
    ),
    "bert": Workload(
        "transformers", lambda m: m.BertForSequenceClassification(m.BertConfig()), 8, TOKENS, 2
    ),
    "llama": Workload(
        "transformers",
        lambda m: m.LlamaForCausalLM(
            m.LlamaConfig(
                vocab_size=32000,
                hidden_size=512,
                intermediate_size=1408,
                num_hidden_layers=8,
                num_attention_heads=8,
                num_key_value_heads=4,
                use_cache=False,
            )
        ),
        4,
        {"input_ids": (256,)},
        32000,
    ),
    "fno": Workload(
        "neuralop.models", lambda m: m.FNO((16, 16), 3, 1, 64), 16, {"x": (3, 64, 64)}, None
    ),
    "unet_3d": Workload(
        "monai.networks.nets",
        lambda m: m.UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2),
        2,
        {"x": (1, 96, 96, 96)},
        None,
    ),
}


def first(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]


def draw(name: str, shape: tuple[int, ...]) -> Tensor:
    if name == "attention_mask":
        return (torch.arange(shape[1]) < torch.randint(64, 129, (shape[0], 1))).long()
    return torch.randint(30000, shape) if name == "input_ids" else torch.randn(shape)


def prepare(name: str) -> tuple[nn.Module, dict[str, Tensor], Tensor]:
    torch.manual_seed(0)
    w = WORKLOADS[name]
    module, count = w.build(import_module(w.package)), BATCHES * w.batch
    inputs = {field: draw(field, (count, *shape)) for field, shape in w.inputs.items()}
    with torch.no_grad():
        shape = (count, *first(module(**{k: x[:2] for k, x in inputs.items()})).shape[1:])
    return module, inputs, torch.randint(w.classes, shape[:-1]) if w.classes else torch.randn(shape)


def time_pytorch(name: str, steps: int) -> float:
    """Examples in a second."""
    module, inputs, target = prepare(name)
    w, rank = WORKLOADS[name], next(iter(inputs.values())).ndim
    is_complex = any(p.is_complex() for p in module.parameters())
    torch.set_flush_denormal(True)

    def step(batch: dict[str, Tensor], optimizer: Any) -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        y, wanted = first(module(**batch)), target[: w.batch]
        loss = (
            F.cross_entropy(y.flatten(0, -2), wanted.flatten())
            if w.classes
            else F.mse_loss(y, wanted)
        )
        loss.backward()
        optimizer.step()
        return time.perf_counter() - start

    seconds = []
    last = {4: [torch.channels_last], 5: [torch.channels_last_3d]}.get(rank, [])
    for layout in [torch.preserve_format, *last * (not is_complex)]:
        module.to(memory_format=layout)
        batch = {field: x[: w.batch].to(memory_format=layout) for field, x in inputs.items()}
        optimizer = torch.optim.AdamW(module.parameters(), 1e-4, fused=not is_complex)
        seconds.append(
            statistics.median([step(batch, optimizer) for _ in range(1 + 3 * steps)][1:])
        )
    return w.batch / min(seconds)


def write_job(lockstep: Any, name: str, folder: Path) -> Path:
    import h5py

    module, inputs, target = prepare(name)
    lockstep.from_torch(module, **{k: x[:2] for k, x in inputs.items()}).save(
        folder / f"{name}-net"
    )
    with h5py.File(folder / f"{name}.h5", "w") as file:
        file.update({field: x.numpy() for field, x in (inputs | {"target": target}).items()})
    job = {
        "data": {"train": {field: f"{name}.h5:/{field}" for field in [*inputs, "target"]}},
        "model": f"{name}-net.yaml",
        "losses": [
            {"type": "cross_entropy" if WORKLOADS[name].classes else "mse", "target": "target"}
        ],
        "train": {
            "batch_size": WORKLOADS[name].batch,
            "epochs": 1,
            "optimizer": {"type": "adamw", "lr": 1e-4},
        },
    }
    (folder / f"{name}.json").write_text(json.dumps(job))
    return folder / f"{name}.json"


def write_twin(lockstep: Any, name: str, folder: Path) -> Path:
    """The hand-written job, with peer.py's module in place of its layers."""
    module, text = peer.MODELS[name](), (compare.HERE / f"{name}.yaml").read_text()
    if name == "resnet":
        module.register_forward_pre_hook(
            lambda _, args, given: ((given["input"].movedim(-1, 1) / 255,), {}), with_kwargs=True
        )
        model, field = lockstep.from_torch(module, input=torch.rand(2, 28, 28, 1) * 255), "image"
    else:
        model, field = lockstep.from_torch(module, x=torch.randint(128, (2, 128))), "tokens"
    model.save(folder / f"{name}-net")
    head = text[: text.index("blocks:")].replace(f"{field}:", f"{next(iter(model.fields))}:")
    job = folder / f"{name}-converted.yaml"
    job.write_text(f"{head}model: {name}-net.yaml\n{text[text.index('losses:') :]}")
    return job


def measure(args: argparse.Namespace, lockstep: Any, name: str, folder: Path) -> None:
    def speed(job: Path, steps: int) -> float:
        return compare.lockstep(args.lockstep, job, 1, "cpu", steps).examples_per_second

    job = (write_job if name in WORKLOADS else write_twin)(lockstep, name, folder)
    ours, theirs = [], []
    for _ in range(args.rounds):
        if name in WORKLOADS:  # in a process of its own, for the allocator's settings
            command = [
                sys.executable,
                __file__,
                args.lockstep,
                name,
                "--peer",
                f"--steps={args.steps}",
            ]
            theirs.append(float(compare.launch(command, compare.CORES)[0].split()[-1]))
            ours.append(speed(job, args.steps))
        else:
            theirs.append(
                speed(Path(shutil.copy(compare.HERE / f"{name}.yaml", folder)), 8 * args.steps)
            )
            ours.append(speed(job, 8 * args.steps))
    rival = "PyTorch" if name in WORKLOADS else "hand-written"
    speeds = f"converted {max(ours):.2f}, {rival} {max(theirs):.2f} examples/s"
    print(f"{name:9} {max(ours) / max(theirs):5.2f}x  {speeds}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", help="the command in a build directory")
    parser.add_argument("models", nargs="*", default=["resnet", "gpt", *WORKLOADS])
    parser.add_argument("--steps", type=int, default=1, help="in each of three timed stretches")
    parser.add_argument("--rounds", type=int, default=1, help="of turns; the best of each counts")
    parser.add_argument("--keep", type=Path, help="a directory for the jobs, to profile them")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(time_pytorch(args.models[0], args.steps))
        return
    sys.path.insert(0, str(Path(args.lockstep).parent / "python"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if set(args.models) - set(WORKLOADS) and not (folder / "text.h5").exists():
            data.write(args.lockstep, folder)
        for name in args.models:
            measure(args, import_module("lockstep"), name, folder)


if __name__ == "__main__":
    main()
