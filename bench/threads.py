"""Simulates how jobs scale with threads, on a machine with any number of cores.

    cmake --build build --target lockstep_serial
    python3 bench/data.py build/lockstep bench
    python3 bench/threads.py build/lockstep_serial bench/resnet.yaml --kernels 10

Each kernel is cut for T threads. Its tasks are timed one after another, and scheduled as the thread
pool would on T ideal cores. Barriers are free and bandwidth is unlimited, so a speed-up is a
ceiling. It is the work of a step, as it is cut for --base threads, over the simulated time.
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

STEPS = 12  # more than the runs of the profile's own large matmul and copy, which are left out


@dataclass
class Kernel:
    rounds: int = 0
    tasks: int = 0  # of its largest round
    work: float = 0  # seconds on one core
    time: float = 0  # and on all


def simulate(command: str, job: Path, threads: int, dtype: str) -> dict[str, Kernel]:
    """The kernels of one step, by name."""
    with tempfile.TemporaryDirectory() as out:
        words = [command, "train", str(job), "--out", out, "--quiet", "--profile"]
        words += ["--device", "cpu", "--threads", str(threads), "--set", f"train.steps={STEPS}"]
        words += ["--set", f"train.dtype={dtype}"]
        ran = subprocess.run(words, check=False, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr.strip())
    kernels: dict[str, Kernel] = defaultdict(Kernel)
    for line in ran.stdout.splitlines():
        if not line.startswith("kernel\t"):
            continue
        _, name, calls, rounds, tasks, work, time = line.split("\t")
        if int(calls) >= STEPS:
            kernel = kernels[name]
            kernel.rounds += int(rounds)
            kernel.tasks = max(kernel.tasks, int(tasks))
            kernel.work += float(work)
            kernel.time += float(time)
    return kernels


def show_worst(kernels: dict[str, Kernel], threads: int, count: int) -> None:
    """Those that leave cores idle for longest."""
    step = sum(kernel.time for kernel in kernels.values())
    idle = {name: kernel.time - kernel.work / threads for name, kernel in kernels.items()}
    for name in sorted(idle, key=lambda name: -idle[name])[:count]:
        k = kernels[name]
        print(f"    {k.time / step:4.0%} of the time, {k.work / k.time:4.1f}x,", end=" ")
        print(f"{k.tasks:4} tasks, {1e3 * k.work:6.2f} ms of work: {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("command")
    parser.add_argument("jobs", nargs="+", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[16, 64, 192])
    parser.add_argument("--base", type=int, default=16)
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--kernels", type=int, default=0, help="list so many of the worst")
    args = parser.parse_args()
    for job in args.jobs:
        counts = {args.base, *args.threads}
        runs = {t: simulate(args.command, job, t, args.dtype) for t in counts}
        base = sum(kernel.work for kernel in runs[args.base].values())
        for threads in args.threads:
            kernels = runs[threads].values()
            work, time = sum(k.work for k in kernels), sum(k.time for k in kernels)
            print(f"{job.stem} on {threads} threads: {base / time:.1f}x,", end=" ")
            print(f"{1e3 * work:.2f} ms of work, {sum(k.rounds for k in kernels)} rounds")
            show_worst(runs[threads], threads, args.kernels)


if __name__ == "__main__":
    main()
