"""A run watches its ranks: whether they are alike, and where their time and memory go."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from harness import (
    BINARY,
    DEVICE,
    ENDLESS,
    examples,
    failure,
    finished,
    gpu,
    logged,
    only_error,
    parameters,
    sets,
    train,
    training,
    wait_until,
    write_hdf5,
    write_job,
)

PHASES = ["data", "compute", "communication", "update"]
on_the_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="it looks at the host's memory")


def refusal(on_rank_1, *words):
    each = f"if [ $rank = 1 ]; then {on_rank_1}; fi"
    message = failure("train", "job.yaml", *words, ranks=2, each=each)
    assert "(on rank 1, host " in message
    return message


def test_ranks_with_other_arguments_are_refused():
    write_job()
    assert "differ in their job" in refusal('set -- "$@" --set train.seed=1')
    assert "differ in their options" in refusal('set -- "$@" --stop-at-step 3')


def test_a_rank_of_another_build_is_refused():
    write_job()
    notes = subprocess.check_output(["readelf", "-n", BINARY], text=True)
    build = re.search(r"Build ID: (\w+)", notes)[1]
    Path("other").write_bytes(
        BINARY.read_bytes().replace(bytes.fromhex(build), bytes(len(build) // 2))
    )
    Path("other").chmod(0o755)
    message = refusal('shift; set -- ./other "$@"')
    assert re.search(rf"their build.*\(build {build[:12]}\).*\(build 0{{12}}\)", message)


def test_a_rank_that_sees_other_data_is_refused():
    write_job()
    Path("elsewhere").mkdir()
    write_hdf5("elsewhere/train.h5", examples(29, shape=(6,)))
    message = refusal(
        "cd elsewhere", *sets("data.train.x=/proc/self/cwd/train.h5:/x", "data.validation=null")
    )
    assert re.search(r"field 'x' with examples of shape \[5\].* shape \[6\]", message)


def overwrite(pid, old, new):
    """Wherever a process holds these bytes, as a fault of its memory might."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
    with Path(f"/proc/{pid}/mem").open("r+b", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1] == "rw-p" and end - start < 1 << 26:
                content = os.pread(memory.fileno(), end - start, start)
                for match in re.finditer(re.escape(old), content):
                    os.pwrite(memory.fileno(), new, start + match.start())
    os.kill(pid, signal.SIGCONT)


@on_the_cpu
def test_parameters_that_have_parted_are_not_saved():
    layers = [{"type": "dense", "units": 6, "frozen": True}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train=ENDLESS, checkpoint={"every_steps": 50})
    train("run", "--stop-at-step", 0)
    bias = parameters("run")["0.bias"]
    with training("run", ranks=2) as process:
        try:
            overwrite(process.pids[1], bias.tobytes(), np.nextafter(bias, 1).tobytes())
        except PermissionError:
            pytest.skip("this system keeps a process's memory from its ancestors")
        message = only_error(finished(process, status=1))
    step = int(re.search(r"step (\d+): the parameters no longer agree.*on rank 1", message)[1])
    assert not Path(f"run/checkpoints/step-{step:08}.h5").exists()


def test_the_trace_and_the_log_tell_the_same_times():
    write_job(train={"steps": 300, "log_every": 300, "validate_every": 300})
    train("run", "--trace", "trace.json", ranks=3)
    spans = [event for event in json.loads(Path("trace.json").read_text()) if event["ph"] == "X"]
    assert {span["name"] for span in spans} >= {*PHASES, "validation", "snapshot", "write"}
    for phase in PHASES:
        own = [span for span in spans if span["name"] == phase]
        assert len({(span["pid"], span["args"]["step"]) for span in own}) == 3 * 300
        in_log = 1e6 * logged("run", f"{phase}_seconds")[0] * 3 * 300
        assert abs(sum(span["dur"] for span in own) - in_log) <= len(own)  # whole microseconds
    for track in {span["tid"] for span in spans}:
        row = [span for span in spans if span["tid"] == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(row))


def test_each_line_has_the_speed_of_its_own_steps():
    """Although the next step has been launched by then, and the last has none after it."""
    write_job(examples(32), train={"epochs": 1})
    train("run", device="cpu")
    busy = np.sum([logged("run", f"{phase}_seconds") for phase in PHASES], axis=0)
    assert all(8 / np.array(logged("run", "examples_per_second")) >= busy)


def test_a_trace_replaces_only_a_trace():
    write_job()
    data = Path("train.h5").read_bytes()
    assert "train.h5 is not a trace" in failure("train", "job.yaml", "--trace", "train.h5")
    assert Path("train.h5").read_bytes() == data
    train("run", "--trace", "trace.json", "--stop-at-step", 5)
    train("run", "--trace", "trace.json")
    events = json.loads(Path("trace.json").read_text())
    assert {event["args"]["step"] for event in events if event["name"] == "update"} == {
        *range(6, 13)
    }
    assert set(logged("run", "communication_seconds")) == {0}


@pytest.mark.repeat
def test_a_gpu_times_the_steps_that_are_logged():
    write_job(train={"log_every": 5})
    train("run", ranks=2, **gpu(gpus=2))
    assert all(time > 0 for phase in PHASES for time in logged("run", f"{phase}_seconds"))


@pytest.mark.repeat
def test_a_rank_that_is_always_late_is_named():
    """It has the only micro-batch."""
    keys = ENDLESS | {"batch_size": 512, "micro_batch_size": 512, "log_every": 5}
    layers = [{"type": "dense", "units": 256, "repeat": 3}, {"type": "dense", "units": 3}]
    write_job(examples(512), layers=layers, train=keys)
    said = b""
    with training("run", ranks=2) as process:
        while b"is always late" not in said:
            assert select.select([process.stderr], [], [], 60)[0]
            assert process.poll() is None
            assert len(said) < 1000
            said += os.read(process.stderr.fileno(), 1000)
    assert f"rank 0 on {os.uname().nodename} is always late".encode() in said


@pytest.mark.repeat
@on_the_cpu
def test_the_optimizer_takes_its_share_of_memory():
    """The last rank's peak with Adam, less that with an optimizer that keeps nothing."""
    layers = [{"type": "dense", "units": 1500, "repeat": 2}, {"type": "dense", "units": 3}]
    write_job(layers=layers, train={"steps": 1}, distributed={"shard_optimizer": True})
    script = "import os, subprocess as s, sys; print(os.wait4(s.Popen(sys.argv[1:]).pid, 0)[2][2])"

    def peak(ranks, optimizer):
        each = f'[ $rank != {ranks - 1} ] || exec {sys.executable} -c "{script}" "$@" >peak'
        train(f"{optimizer}{ranks}", *sets(f"train.optimizer={optimizer}"), ranks=ranks, each=each)
        return 1024 * int(Path("peak").read_text())

    for ranks in (2, 4):
        moments = 2 * 8 * 1500**2 / ranks
        assert peak(ranks, "adam") - peak(ranks, "sgd") == pytest.approx(moments, rel=0.15)


@on_the_cpu
def test_a_model_whose_parts_fit_only_one_by_one_is_refused():
    """Each of its four buffers takes a third of the memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    width = int((memory / 3 / 8) ** 0.5)
    write_job(
        layers=[{"type": "dense", "units": width, "repeat": 2}, {"type": "dense", "units": 3}]
    )
    message = failure("train", "job.yaml", status=1)
    needed = float(
        re.search(r"1 rank, including (\S+) GB of parameters.* the node has", message)[1]
    )
    assert needed == pytest.approx(4 / 3 * memory / 1e9, rel=0.02)
