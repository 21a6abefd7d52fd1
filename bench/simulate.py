#!/usr/bin/env python3
"""Weak scaling on a simulated cluster: the collectives of dist/comm under SimGrid's SMPI.

  curve     the efficiency of a step, and its messages
  summary   the estimates of `lockstep summary --ranks`, beside the simulation
  links     the runs on two hosts with a limited rate, as `scale.py model` measures them

It needs smpicc and smpirun, which Debian has in libsimgrid-dev.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from scale import GRADIENT_BYTES, PAYLOAD

ROOT = Path(__file__).resolve().parent.parent
REAL = [f"dist/comm/{name}.c" for name in ("all_reduce", "schedule", "tree_sum", "wait")]
OTHERS = [f"core/base/{name}.c" for name in ("error", "memory", "tensor", "text")]
OTHERS += ["bench/simulation/step.c", "bench/simulation/stand_ins.c"]
REPLACED = ["smpi_nanosleep", "smpi_clock_gettime", "sched_yield", "memcpy"]
REPLACED += ["MPI_Isend", "MPI_Irecv", "MPI_Testany"]
SETTINGS = {
    "smpi/simulate-computation": "no",
    "smpi/privatization": "no",
    "smpi/send-is-detached-thresh": "0",
    "smpi/test": "0",
    "network/model": "CM02",  # shares links fairly, without corrections for TCP
    "network/crosstraffic": "no",
    "network/TCP-gamma": "0",
    "surf/precision": "1e-6",
    "contexts/stack-size": "256",
}
LAUNCHES = ["2x8", "8x2", "16x8", "64x2", "128x8", "512x2"]
LEAF_NODES = 32  # under each switch of the lower level


@dataclass
class Step:
    """The arguments of simulation/step.c."""

    buckets: int
    bucket_size: int
    node_size: int = 1
    compute_seconds: float = 0.2
    compresses: bool = False
    is_bitwise: bool = False
    shares_core: bool = False
    memory_rate: float = 5e9
    message_seconds: float = 1e-6
    # SMPI moves a message while its ranks sleep. A real rendezvous waits for up to three polls.
    nap_factor: float = 3


def build(folder: Path) -> None:
    flags = ["-O2", "-D_GNU_SOURCE", "-DSMPI_NO_OVERRIDE_MALLOC", f"-I{ROOT}", f"-I{ROOT}/include"]
    renames = ["-U_FORTIFY_SOURCE", *(f"-D{name}=simulated_{name}" for name in REPLACED)]
    sources = [ROOT / name for name in REAL]
    subprocess.run(["smpicc", "-c", *flags, *renames, *sources], cwd=folder, check=True)
    inputs = [*(str(ROOT / name) for name in OTHERS), *(f"{source.stem}.o" for source in sources)]
    subprocess.run(["smpicc", *flags, *inputs, "-o", "step", "-lm"], cwd=folder, check=True)


def fat_tree(nodes: int, bits_per_second: float) -> str:
    """Two levels, with full bisection bandwidth. The four links across it take 2 us together."""
    leaves = -(-nodes // LEAF_NODES)
    return f"""<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="cluster" prefix="node" suffix="" radical="0-{leaves * LEAF_NODES - 1}" speed="1Gf"
    bw="{bits_per_second}bps" lat="0.5us" sharing_policy="SPLITDUPLEX" topology="FAT_TREE"
    topo_parameters="2;{LEAF_NODES},{leaves};1,{LEAF_NODES};1,1"
    loopback_bw="40GBps" loopback_lat="0.5us"/>
</platform>
"""


def simulate(
    folder: Path, nodes: int, step: Step, bits_per_second: float = 100e9
) -> dict[str, float]:
    hosts = [f"node{node}\n" * step.node_size for node in range(nodes)]
    (folder / "hosts").write_text("".join(hosts))
    (folder / "cluster.xml").write_text(fat_tree(nodes, bits_per_second))
    command = ["smpirun", "-np", str(nodes * step.node_size), "-platform", "cluster.xml"]
    command += ["-hostfile", "hosts", "--log=root.thres:error"]
    command += [f"--cfg={key}:{value}" for key, value in SETTINGS.items()]
    command += ["./step", *(f"{key}={float(value)}" for key, value in asdict(step).items())]
    return dict(json.loads(subprocess.check_output(command, cwd=folder)))


def estimate(lockstep: str, folder: Path, parameters: int, nodes: int, size: int) -> dict[str, Any]:
    """What the command says of a model of one matrix, which includes its buckets."""
    job = {
        "data": {"train": {"x": {"shape": [1000]}, "y": {"shape": [parameters // 1000]}}},
        "layers": [{"type": "dense", "units": parameters // 1000, "bias": False}],
        "losses": [{"type": "mse", "target": "y"}],
        "train": {"optimizer": "adam"},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    command = [lockstep, "summary", str(folder / "job.yaml"), "--json", f"--ranks={nodes * size}"]
    estimates = json.loads(subprocess.check_output(command))["all_reduce"]
    return dict(next(e for e in estimates if e["nodes"] == nodes))


def curve(folder: Path, nodes: int, step: Step) -> str:
    result = simulate(folder, nodes, step)
    return (
        f"{result['messages']:.0f} messages, {1e3 * result['seconds']:.1f} ms,"
        f" efficiency {step.compute_seconds / result['seconds']:.1%}"
    )


def check_estimate(folder: Path, nodes: int, step: Step, said: dict[str, Any]) -> str:
    alone = simulate(folder, nodes, replace(step, compute_seconds=0))
    compute = said["least_compute_seconds"]
    seconds = simulate(folder, nodes, replace(step, compute_seconds=compute))["seconds"]
    return (
        f"{said['node_messages']:.0f} messages a node, simulated {alone['node_messages']:.0f};"
        f" {said['node_bytes'] / 1e6:.1f} MB, simulated {alone['node_bytes'] / 1e6:.1f};"
        f" {1e3 * said['seconds']:.1f} ms, simulated {1e3 * alone['seconds']:.1f};"
        f" 90% at {1e3 * compute:.1f} ms, simulated {compute / seconds:.1%}"
    )


def links(lockstep: str, folder: Path) -> None:
    for job, size in GRADIENT_BYTES.items():
        said = estimate(lockstep, folder, size // 4, 2, 1)
        for megabits, compresses in ((250, False), (1000, False), (1000, True)):
            step = Step(said["buckets"], said["bucket_size"], compute_seconds=0, nap_factor=1)
            step.compresses = compresses
            seconds = simulate(folder, 2, step, 1e6 * megabits * PAYLOAD)["seconds"]
            print(f"{job} {megabits:4} Mbit/s{', bf16' * compresses}: {1e3 * seconds:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("lockstep")
    parser.add_argument("what", choices=["curve", "summary", "links"])
    parser.add_argument("launches", nargs="*", default=LAUNCHES, metavar="NODESxRANKS")
    parser.add_argument("--parameters", type=int, default=25_000_000)
    parser.add_argument("--compute-seconds", type=float, default=Step.compute_seconds)
    parser.add_argument("--shares-core", action="store_true", help="sums delay the computation")
    parser.add_argument("--bitwise", action="store_true", help="with a micro-batch for each rank")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder)
        if args.what == "links":
            links(args.lockstep, folder)
            return
        for launch in args.launches:
            nodes, size = map(int, launch.split("x"))
            said = estimate(args.lockstep, folder, args.parameters, nodes, size)
            step = Step(said["buckets"], said["bucket_size"], size, args.compute_seconds)
            step.shares_core, step.is_bitwise = args.shares_core, args.bitwise
            if args.bitwise:  # whose slices are larger, as in nn/train/layout.c
                merged = -(-(nodes * size << 14) // step.bucket_size)
                step.buckets = -(-step.buckets // merged)
                step.bucket_size = -(-said["buckets"] // step.buckets) * said["bucket_size"]
            if args.what == "curve":
                line = curve(folder, nodes, step)
            else:
                line = check_estimate(folder, nodes, step, said)
            print(f"{nodes * size:4} ranks on {nodes:3} nodes: {line}", flush=True)


if __name__ == "__main__":
    main()
