#!/usr/bin/env python3
"""Lockstep beside the fastest of its peers, on the same cores or the same GPU.

Run it with a Python that has torch. It prints a Markdown table for each type, and each measurement
on stderr. Memory is the peak resident size of one process, which for PyTorch is the eager one.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from jobs import ALL_JOBS, JOBS

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
PATIENCE = 600  # seconds for one launch, compiling included
CPU = Path("/proc/cpuinfo").read_text()
HAS_BF16 = "bf16" in CPU

ENVIRONMENT = {
    # Keeping freed memory spares PyTorch page faults, which makes it up to a third faster.
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_MAX_": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
if "avx512f" in CPU:  # which OpenBLAS overlooks on newer processors
    ENVIRONMENT["OPENBLAS_CORETYPE"] = "SkylakeX"


class Result(NamedTuple):
    examples_per_second: float
    megabytes: float


class Way(NamedTuple):
    """To run a job: with Lockstep, or with the Python of a peer."""

    name: str
    python: str = ""
    dtype: str = "f32"
    ranks: int = 1
    compiled: bool = False

    def __str__(self) -> str:
        notes = {"compiled": self.compiled, "bf16": self.dtype == "bf16"}
        notes[f"{self.ranks} processes"] = self.ranks > 1
        return ", ".join([self.name, *(note for note, applies in notes.items() if applies)])


Results = dict[Way, Result]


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


def peer(way: Way, job: str, flags: list[str]) -> Result:
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={way.ranks}"]
    launcher += ["--master-addr=127.0.0.1"]
    script = HERE / ("peer_jax.py" if way.name == "JAX" else "peer.py")
    command = [way.python, *launcher * (way.ranks > 1), str(script), job, *flags]
    command += ["--compile"] * way.compiled + ["--bf16"] * (way.dtype == "bf16")
    output, megabytes = launch(command, CORES // way.ranks)
    return Result(json.loads(output.splitlines()[-1])["examples_per_second"], megabytes)


def lockstep(
    binary: str, job: Path, ranks: int, device: str, steps: int, dtype: str = "f32"
) -> Result:
    """The median of three stretches of steps after a first one, as timing.py takes it."""
    settings = [f"train.steps={4 * steps}", f"train.log_every={steps}"]
    settings += [f"train.dtype={dtype}"] * (dtype != "f32")
    with tempfile.TemporaryDirectory() as out:
        command = [binary, "train", str(job), "--out", out, "--quiet", "--device", device]
        command += [word for setting in settings for word in ("--set", setting)]
        _, megabytes = launch(["mpirun", "-n", str(ranks)] * (ranks > 1) + command, 1)
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    return Result(
        statistics.median(json.loads(line)["examples_per_second"] for line in lines[1:]), megabytes
    )


def ways_to_run(args: argparse.Namespace, job: str) -> list[Way]:
    """Lockstep's come first, since compiling a peer may outlast an allocation."""
    rank_counts = [1] if args.cuda else sorted({1, CORES})
    ways = [Way("Lockstep", "", dtype, ranks) for dtype in args.dtypes for ranks in rank_counts]
    compiles = args.compile and job != "pinn"  # torch.compile cannot differentiate twice
    ways += [
        Way(f"PyTorch {number}" if args.peer else "PyTorch", python, dtype, ranks, compiled)
        for compiled in [False, True][: 1 + compiles]
        for number, python in enumerate([sys.executable, *args.peer], 1)
        for dtype in (args.dtypes if HAS_BF16 or args.emulated_bf16 else ["f32"])
        for ranks in (rank_counts if args.ddp else [1])
    ]
    return ways + [Way("JAX", args.jax)] * bool(args.jax and job in JOBS)


def is_worth_compiling(way: Way, results: Results) -> bool:
    """That takes long, so only the build of PyTorch that is the fastest without it is compiled."""
    eager = way._replace(compiled=False)
    builds = [
        other
        for other in results
        if other.name.startswith("PyTorch")
        and other._replace(name=way.name, python=way.python) == eager
    ]
    return max(builds, key=results.__getitem__) == eager


def measure(args: argparse.Namespace, job: Path) -> Results:
    device = "cuda" if args.cuda else "cpu"
    flags = ["--seconds", str(args.seconds)] + ["--cuda"] * args.cuda
    trial = lockstep(args.lockstep, job, 1, device, 3)
    steps = int(trial.examples_per_second * args.seconds / 3 / ALL_JOBS[job.stem][1]) + 2
    results: Results = {}
    for way in ways_to_run(args, job.stem) * args.rounds:
        if way.compiled and not is_worth_compiling(way, results):
            continue
        if way.python:
            result = peer(way, job.stem, flags)
        else:
            result = lockstep(args.lockstep, job, way.ranks, device, steps, way.dtype)
        print(f"{job.stem}: {result[0]:.1f} examples/s by {way}", file=sys.stderr, flush=True)
        results[way] = max(result, results.get(way, result))
    return results


def print_table(measured: dict[str, Results], dtype: str) -> None:
    """A peer's f32 counts against bf16 too, since its users would choose the faster."""
    print(f"\n| Job in {dtype} | Lockstep, examples/s | Fastest peer | Which is | Ratio", end="")
    print(" | Lockstep, MiB | PyTorch, MiB |\n|---|--:|--:|---|--:|--:|--:|")
    ratios = []
    for job, results in measured.items():
        ours = [result for way, result in results.items() if not way.python and way.dtype == dtype]
        peers = [way for way in results if way.python and way.dtype in ("f32", dtype)]
        best = max(peers, key=results.__getitem__)
        speeds = max(ours).examples_per_second, results[best].examples_per_second
        ratios.append(speeds[0] / speeds[1])
        cells = [f"`{job}`", *(f"{speed:,.{int(speed < 100)}f}" for speed in speeds), str(best)]
        cells += [
            f"{ratios[-1]:.2f}",
            *(f"{r.megabytes:,.0f}" for r in (ours[0], results[peers[0]])),
        ]
        print(f"| {' | '.join(cells)} |")
    if len(ratios) > 1:
        print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("lockstep")
    add("jobs", nargs="*", default=list(JOBS))
    add("--peer", action="append", default=[], help="a Python with another build of PyTorch")
    add("--jax", help="a Python with JAX and Optax")
    add("--compile", action="store_true", help="try torch.compile too")
    add("--ddp", action="store_true", help="try PyTorch with a process for each core too")
    add("--bf16", action="store_true", help="add a table for mixed precision")
    add("--emulated-bf16", action="store_true", help="try PyTorch's bf16 on any processor")
    add("--cuda", action="store_true")
    add("--seconds", type=float, default=5, help="that each way is timed for")
    add("--rounds", type=int, default=1, help="of turns; the best of each way counts")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(ALL_JOBS):
        parser.error(f"there is no job {unknown.pop()}; choose from {', '.join(ALL_JOBS)}")
    args.dtypes = ["f32", "bf16"][: 1 + args.bf16]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, HERE / "data.py", args.lockstep, folder], check=True, stdout=sys.stderr
        )
        jobs = [Path(shutil.copy(HERE / f"{job}.yaml", folder)) for job in args.jobs]
        measured = {job.stem: measure(args, job) for job in jobs}
    for dtype in args.dtypes:
        print_table(measured, dtype)


if __name__ == "__main__":
    main()
