#!/usr/bin/env python3
"""Lockstep beside PyTorch on the same cores or the same GPU, each at its best.

Run it with a Python that has torch. On the CPU each side runs as one process with a thread for each
core, and as a process for each core; PyTorch runs eagerly and, with --compile, compiled. Memory is
the peak resident size of the run as one process, which for PyTorch is the eager one.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
PATIENCE = 600  # seconds for one launch, compiling included
BATCHES = {"surrogate": 256, "mlp": 128, "cnn": 128, "resnet": 128, "lstm": 64, "gpt": 16}
OTHER_BATCHES = {
    "odd": 50,
    "depthwise": 64,
    "grouped": 64,
    "volume": 8,
    "gru": 24,
    "small-batch": 4,
}
GPU_BATCHES = {"resnet-gpu": 1024, "gpt-gpu": 16}

ENVIRONMENT = {
    # Keeping freed memory spares PyTorch page faults, which makes it up to a third faster.
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_MAX_": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
if "avx512f" in Path("/proc/cpuinfo").read_text():  # which OpenBLAS overlooks on newer processors
    ENVIRONMENT["OPENBLAS_CORETYPE"] = "SkylakeX"


class Result(NamedTuple):
    examples_per_second: float
    megabytes: float


def launch(command: list[str], threads: int) -> tuple[str, float]:
    """Gives the command's output, and its peak memory."""
    environment = os.environ | ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)}
    limited = ["timeout", "--foreground", "--kill-after=10", str(PATIENCE), *command]
    with subprocess.Popen(limited, stdout=subprocess.PIPE, text=True, env=environment) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return output, usage.ru_maxrss / 1024


def pytorch(python: str, job: str, ranks: int, flags: list[str]) -> Result:
    launcher = [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
    ]
    command = [python, *launcher * (ranks > 1), str(HERE / "peer.py"), job, *flags]
    output, megabytes = launch(command, CORES // ranks)
    return Result(json.loads(output.splitlines()[-1])["examples_per_second"], megabytes)


def lockstep(binary: str, job: Path, ranks: int, device: str, steps: int) -> Result:
    """The median of three stretches of steps after a first one, as peer.py takes it."""
    settings = [f"train.steps={4 * steps}", f"train.log_every={steps}"]
    with tempfile.TemporaryDirectory() as out:
        command = [binary, "train", str(job), "--out", out, "--quiet", "--device", device]
        command += [word for setting in settings for word in ("--set", setting)]
        _, megabytes = launch(["mpirun", "-n", str(ranks)] * (ranks > 1) + command, 1)
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    return Result(
        statistics.median(json.loads(line)["examples_per_second"] for line in lines[1:]), megabytes
    )


def compare(args: argparse.Namespace, job: Path) -> list[float]:
    """Gives the ratio to each peer."""
    rank_counts = [1] if args.cuda else sorted({1, CORES})
    common = ["--seconds", str(args.seconds)] + ["--cuda"] * args.cuda
    modes = [common, [*common, "--compile"]][: 1 + args.compile]
    batch = (BATCHES | OTHER_BATCHES | GPU_BATCHES)[job.stem]
    device = "cuda" if args.cuda else "cpu"
    peers: dict[str, list[Result]] = {python: [] for python in [sys.executable, *args.peer]}
    ours: list[Result] = []
    trial = lockstep(args.lockstep, job, 1, device, 3)
    steps = int(trial.examples_per_second * args.seconds / 3 / batch) + 2
    for python, theirs in [*peers.items()] * args.rounds:
        ours += [lockstep(args.lockstep, job, ranks, device, steps) for ranks in rank_counts]
        # At once, since compiling the peer may outlast an allocation.
        print(f"{job.stem}: Lockstep {max(ours)[0]:.0f} examples/s", file=sys.stderr, flush=True)
        theirs.extend(pytorch(python, job.stem, n, flags) for n in rank_counts for flags in modes)
    ratios = [max(ours)[0] / max(theirs)[0] for theirs in peers.values()]
    speeds = " or ".join(f"{max(theirs)[0]:.0f}" for theirs in peers.values())
    print(
        f"{job.stem:10} {min(ratios):5.2f}x  Lockstep {max(ours)[0]:.0f}, PyTorch {speeds}"
        f" examples/s; {ours[0].megabytes:.0f} and {peers[sys.executable][0].megabytes:.0f} MiB",
        flush=True,
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep")
    parser.add_argument("jobs", nargs="*", default=list(BATCHES))
    parser.add_argument("--compile", action="store_true", help="try torch.compile too")
    parser.add_argument("--peer", action="append", default=[], help="a Python with another torch")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--seconds", type=float, default=5, help="that each side is timed for")
    parser.add_argument("--rounds", type=int, default=1, help="of turns; the best of each counts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, HERE / "data.py", args.lockstep, folder], check=True)
        jobs = [Path(shutil.copy(HERE / f"{job}.yaml", folder)) for job in args.jobs]
        ratios = [compare(args, job) for job in jobs]
    if len(ratios) > 1:
        best, first = (
            statistics.geometric_mean(map(pick, ratios)) for pick in (min, itemgetter(0))
        )
        print(f"{'geomean':10} {best:5.2f}x" + f"; {first:.2f}x without --peer" * bool(args.peer))


if __name__ == "__main__":
    main()
