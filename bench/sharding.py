#!/usr/bin/env python3
"""Memory and speed with and without `distributed.shard_parameters`, beside PyTorch's DDP and FSDP.

Run it with a Python that has torch. The model is 24 dense layers, trained with Adam, and each rank
has one thread. Memory is the peak of the ranks' proportional set sizes, added up, so a page that
they share counts once. Lockstep's includes saving a checkpoint, and PyTorch's does not.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from compare import ENVIRONMENT
from data import store

LAYERS = 24


def train_pytorch(args: argparse.Namespace) -> None:
    """One rank. The first prints the seconds of each step."""
    import torch
    from torch import distributed, nn
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (args.ranks,))
    model = nn.Sequential()
    for _ in range(LAYERS):  # sharded one by one, so that no rank holds them all
        layer = nn.Sequential(nn.Linear(args.width, args.width), nn.ReLU())
        model.append(fully_shard(layer, mesh=mesh) if args.child == "fsdp" else layer)
    if args.child == "fsdp":
        fully_shard(model, mesh=mesh)
    else:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    x = torch.rand(args.rows, args.width)
    for _ in range(args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()
        if distributed.get_rank() == 0:
            print(time.perf_counter() - start)
    distributed.destroy_process_group()


def proportional_bytes(launcher: int) -> int:
    """Of its children, which are the ranks."""
    total = 0
    with suppress(OSError, IndexError):  # a rank may just have ended
        for children in Path(f"/proc/{launcher}/task").glob("*/children"):
            for pid in children.read_text().split():
                sizes = Path(f"/proc/{pid}/smaps_rollup").read_text()
                total += 1024 * int(sizes.split("Pss:")[1].split()[0])
    return total


def run(command: list[str], environment: dict[str, str], weighs: bool) -> tuple[str, int]:
    """Gives the output, and the peak memory in bytes if it `weighs`, which slows the ranks."""
    peak = 0
    environment = os.environ | environment | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        while weighs and process.poll() is None:
            peak = max(peak, proportional_bytes(process.pid))
            time.sleep(0.05)
        output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return output, peak


def pytorch(args: argparse.Namespace, kind: str) -> tuple[float, int]:
    """It is fastest where malloc keeps what is freed, and smallest where malloc gives that back."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={args.ranks}"]
    command += ["--master-addr=127.0.0.1", __file__, *sys.argv[1:], f"--child={kind}"]
    seconds, _ = run(command, ENVIRONMENT, weighs=False)
    frugal = {"GLOO_SOCKET_IFNAME": "lo", "MALLOC_MMAP_THRESHOLD_": "65536"}
    _, peak = run([*command, "--steps=2"], frugal, weighs=True)
    return statistics.median(map(float, seconds.split()[1:])), peak


def lockstep(args: argparse.Namespace, folder: Path, shards: bool) -> tuple[float, int]:
    batch = args.rows * args.ranks
    job = {
        "data": {"train": {"x": "data.h5:/x"}},
        "layers": [{"type": "dense", "units": args.width, "activation": "relu", "repeat": LAYERS}],
        "losses": [{"type": "mse", "target": "x"}],
        "train": {"batch_size": batch, "optimizer": "adam", "log_every": 1},
        "distributed": {"shard_parameters": shards},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    command = ["mpirun", "--oversubscribe", "-n", str(args.ranks), args.lockstep, "train"]
    command += [str(folder / "job.yaml"), "--quiet", "--device=cpu", "--threads=1"]
    allowed = {key: value for key, value in ENVIRONMENT.items() if "OMPI" in key}
    with tempfile.TemporaryDirectory(dir=folder) as out:
        _, peak = run([*command, f"--out={out}/weighed", "--set=train.steps=2"], allowed, True)
        run([*command, f"--out={out}/timed", f"--set=train.steps={args.steps}"], allowed, False)
        lines = Path(out, "timed/metrics.jsonl").read_text().splitlines()[1:]
    return statistics.median(batch / json.loads(s)["examples_per_second"] for s in lines), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--rows", type=int, default=256, help="of a rank in a step")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        train_pytorch(args)
        return

    def report(name: str, seconds: float, peak: int) -> None:
        parameters = LAYERS * (args.width + 1) * args.width
        print(f"| {name} | {peak / parameters:.1f} | {seconds:.2f} |", flush=True)

    print("| | Bytes a parameter | Seconds a step |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        x = np.random.default_rng(0).random((args.rows * args.ranks, args.width), "f4")
        store(args.lockstep, Path(name, "data.h5"), {"x": x})
        report("Lockstep", *lockstep(args, Path(name), False))
        report("Lockstep, `shard_parameters`", *lockstep(args, Path(name), True))
    report("PyTorch, DDP", *pytorch(args, "ddp"))
    report("PyTorch, FSDP", *pytorch(args, "fsdp"))


if __name__ == "__main__":
    main()
