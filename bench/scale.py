#!/usr/bin/env python3
"""How Lockstep scales: over the two cores of one host, and between two hosts of one core each.

Variants that are compared take turns, and the fastest stretch of steps counts for each, because
whatever else a machine does can only slow one down. `link`, `overlap` and `model` make their hosts
with scripts/hosts, which needs root. `link` needs a Python that has torch.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compare import ENVIRONMENT, HERE, launch

HOSTS = [str(HERE.parent / "scripts" / "hosts"), "2"]
ACROSS = [*HOSTS, "mpirun", "--bind-to", "none", "--host", "node1,node2"]
WITHOUT_OVERLAP = [*ACROSS, "-x", "LOCKSTEP_DEBUG=no_threads"]
STRETCHES = {"mlp": 20, "cnn": 6, "resnet": 1, "lstm": 1, "gpt": 1}  # in steps
GRADIENT_BYTES = {"mlp": 4 * 1_863_690, "cnn": 4 * 421_642}
PAYLOAD = 1448 / 1514  # of an Ethernet frame that carries TCP

Line = dict[str, float]


def environment(megabits: int = 0) -> dict[str, str]:
    rate = f"{megabits}mbit" if megabits else ""
    return os.environ | ENVIRONMENT | {"HOSTS_CORES": "1", "HOSTS_RATE": rate}


def milliseconds(line: Line, *phases: str) -> float:
    phases = phases or ("data", "compute", "communication", "update")
    return 1e3 * sum(line[f"{phase}_seconds"] for phase in phases)


def speed(line: Line) -> float:
    return line["examples_per_second"]


class Bench:
    def __init__(self, binary: str, folder: Path, rounds: int) -> None:
        self.binary, self.folder, self.rounds = binary, folder, rounds

    def command(self, job: str, out: str, *settings: str, threads: int = 1) -> list[str]:
        command = [self.binary, "train", str(self.folder / f"{job}.yaml"), "--out", out]
        command += ["--quiet", "--device", "cpu", "--threads", str(threads)]
        return command + [word for setting in settings for word in ("--set", setting)]

    def train(
        self, job: str, launcher: list[str], *settings: str, threads: int = 1, megabits: int = 0
    ) -> Line:
        """The log's line for the fastest of three stretches after a first one."""
        stretch = 2 if megabits else STRETCHES[job]
        settings += (f"train.steps={4 * stretch}", f"train.log_every={stretch}")
        with tempfile.TemporaryDirectory() as out:
            command = self.command(job, out, *settings, threads=threads)
            subprocess.run(launcher + command, env=environment(megabits), check=True)
            lines = Path(out, "metrics.jsonl").read_text().splitlines()
        return max(map(json.loads, lines[1:]), key=speed)

    def by_turns(self, *variants: Callable[[], Line]) -> list[Line]:
        rounds = [[variant() for variant in variants] for _ in range(self.rounds)]
        return [max(lines, key=speed) for lines in zip(*rounds, strict=True)]

    def cores(self, jobs: list[str]) -> None:
        for job in jobs or STRETCHES:
            ranks, threads, one = self.by_turns(
                partial(self.train, job, ["mpirun", "-n", "2"]),
                partial(self.train, job, [], threads=2),
                partial(self.train, job, []),
            )
            print(
                f"{job:7} 2 ranks: {speed(ranks) / speed(threads):.2f} of 2 threads,"
                f" {speed(ranks) / speed(one):.2f} of 1 thread;"
                f" {milliseconds(ranks, 'communication'):.1f} of {milliseconds(ranks):.1f} ms"
                " are communication"
            )

    def bitwise(self, jobs: list[str]) -> None:
        for job, size in {"resnet": 32, "gpt": 4}.items():
            for ranks, threads in ((1, 2), (2, 1)) if job in jobs or not jobs else ():
                launcher = ["mpirun", "-n", "2"] * (ranks > 1)
                run = partial(
                    self.train, job, launcher, f"train.micro_batch_size={size}", threads=threads
                )
                ordinary, exact = self.by_turns(run, partial(run, "train.bitwise=true"))
                print(f"{job:7} bitwise on {ranks}: {speed(ordinary) / speed(exact) - 1:+.1%} time")

    def link(self, jobs: list[str]) -> None:
        for job in jobs or ["mlp"]:
            ours, theirs = self.by_turns(partial(self.train, job, ACROSS), partial(pytorch, job))
            print(
                f"{job:7} two hosts: {speed(ours) / speed(theirs):.2f} of PyTorch DDP;"
                f" {speed(ours):.0f} and {speed(theirs):.0f} examples/s"
            )

    def overlap(self, jobs: list[str]) -> None:
        """Finds the batch size at which backward, two thirds of compute, lasts one exchange."""
        for job in jobs or ["gpt"]:
            run = partial(self.train, job, megabits=1000)
            (probe,) = self.by_turns(partial(run, WITHOUT_OVERLAP, "train.batch_size=8"))
            per_rank = 4 * 1.5 * probe["communication_seconds"] / probe["compute_seconds"]
            batch = f"train.batch_size={2 * round(per_rank)}"
            after, during = self.by_turns(
                partial(run, WITHOUT_OVERLAP, batch), partial(run, ACROSS, batch)
            )
            exchange = milliseconds(after, "communication")
            print(
                f"{job:7} {batch}: backward {milliseconds(after, 'compute') * 2 / 3:.0f} ms,"
                f" exchange {exchange:.0f} ms, of which"
                f" {milliseconds(during, 'communication'):.0f} stay exposed; the step is shorter by"
                f" {(milliseconds(after) - milliseconds(during)) / exchange:.0%} of the exchange"
            )

    def model(self, jobs: list[str]) -> None:
        """The all-reduce's time, which for two nodes is bytes over bandwidth."""
        for job in jobs or GRADIENT_BYTES:
            for megabits, compression in ((250, "none"), (1000, "none"), (1000, "bf16")):
                setting = f"distributed.compression={compression}"
                line = self.train(job, WITHOUT_OVERLAP, setting, megabits=megabits)
                size = GRADIENT_BYTES[job] / (2 if compression == "bf16" else 1)
                print(
                    f"{job:7} {megabits:4} Mbit/s, compression {compression}:"
                    f" predicted {8e-3 * size / (megabits * PAYLOAD):.1f} ms,"
                    f" measured {milliseconds(line, 'communication'):.1f}"
                )

    def saving(self, jobs: list[str]) -> None:
        """From the trace of a run with 100 MB of parameters, and twice that of moments."""
        trace = self.folder / "trace.json"
        settings = ["layers.2.units=4650", "train.steps=100", "checkpoint.every_steps=25"]
        for ranks in (1, 2):
            with tempfile.TemporaryDirectory() as out:
                command = self.command("mlp", out, *settings, threads=2 // ranks)
                launch(
                    [
                        "mpirun",
                        "-n",
                        str(ranks),
                        "--bind-to",
                        "none",
                        *command,
                        "--trace",
                        str(trace),
                    ],
                    1,
                )
            held, written = (
                statistics.median(
                    e["dur"] / 1e3 for e in json.loads(trace.read_text()) if e["name"] == name
                )
                for name in ("snapshot", "write")
            )
            print(f"saving on {ranks}: {held:.0f} ms of waiting, {held / written:.2f} of the write")

    def memory(self, jobs: list[str]) -> None:
        for steps in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as out:
                command = self.command(
                    "surrogate", out, f"train.steps={steps}", "checkpoint.every_steps=1000"
                )
                print(f"{steps} steps: a peak of {launch(command, 1)[1]:.1f} MiB")


def pytorch(job: str) -> Line:
    peer = shlex.join([sys.executable, str(HERE / "peer.py"), job, "--seconds", "3"])
    shared = "WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=eth0"
    starts = [
        shlex.join([HOSTS[0], "on", f"node{rank + 1}", f"RANK={rank} {shared} {peer}"])
        for rank in range(2)
    ]
    output = subprocess.check_output(
        [*HOSTS, "sh", "-c", " & ".join(starts) + "; wait"],
        env=environment() | {"OMP_NUM_THREADS": "1"},
    )
    return dict(json.loads(output.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=os.path.abspath)
    parser.add_argument(
        "what", choices=["cores", "bitwise", "link", "overlap", "model", "saving", "memory"]
    )
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, HERE / "data.py", args.lockstep, folder], check=True)
        for job in [*STRETCHES, "surrogate"]:
            shutil.copy(HERE / f"{job}.yaml", folder)
        getattr(Bench(args.lockstep, Path(folder), args.rounds), args.what)(args.jobs)


if __name__ == "__main__":
    main()
