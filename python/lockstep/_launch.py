"""Performs a task on ranks of its own, under `mpiexec`.

Rank 0 reads the job's text from standard input, and writes a line of JSON for each event. The end
of its input tells it to save and stop, so the ranks do not outlive a caller that was killed.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any

from lockstep._channel import INTERVAL, STOP_SIGNALS, Channel
from lockstep._errors import Error, InvalidError, error_of
from lockstep._library import DIRECTORY, lib
from lockstep._tasks import Task, perform
from lockstep._world import Communicator, launched_world

# The caller has asked for these ranks, however few the cores, and is root already if it is root.
_OPEN_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
_MARK = "lockstep-event "


def check_ranks(ranks: int | None, comm: Communicator | None) -> int:
    if ranks is None:
        return 1
    if ranks < 1 or ranks != int(ranks):
        raise InvalidError(f"`ranks` must be a whole number from 1, not {ranks}")
    if comm is not None:
        raise InvalidError("`ranks` and `comm` exclude each other: `ranks` starts new processes")
    if ranks > 1 and os.environ.keys() & {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}:
        raise InvalidError("a launcher has started this process already, so leave out `ranks`")
    return int(ranks)


def _feed(stream: IO[bytes], text: str, channel: Channel, ended: threading.Event) -> None:
    with suppress(BrokenPipeError), stream:
        stream.write(json.dumps(text).encode() + b"\n")
        stream.flush()
        while not channel.interrupt[0] and not ended.wait(INTERVAL):
            pass


def launch(ranks: int, channel: Channel, task: Task) -> dict[str, Any]:
    launcher = os.environ.get("LOCKSTEP_MPIRUN") or (DIRECTORY / "mpiexec.txt").read_text()
    code = f"import sys; sys.path = {list(map(str, sys.path))!r}; import {__name__} as m; m.serve()"
    command = [launcher, "-n", str(ranks), sys.executable, "-c", code]
    outcome, ended = {}, threading.Event()
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        try:  # in its own session, because a launcher answers Ctrl-C by killing the ranks
            process = subprocess.Popen(
                [*command, json.dumps(task | {"text": "", "ranks": ranks})],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=_OPEN_MPI | dict(os.environ),
                start_new_session=True,
            )
        except OSError as error:
            advice = "set LOCKSTEP_MPIRUN to the launcher of the MPI that Lockstep was built with"
            raise Error(f"cannot run {launcher}: {error.strerror}; {advice}") from error
        feeding = (process.stdin, task.get("text", ""), channel, ended)
        feeder = threading.Thread(target=_feed, args=feeding, daemon=True)
        with process:
            feeder.start()
            for line in process.stdout or ():
                if line.startswith(_MARK.encode()):
                    kind, content = json.loads(line[len(_MARK) :])
                    if kind in ("result", "error"):
                        outcome[kind] = content
                    else:
                        channel.events.put((kind, content))
            ended.set()
            feeder.join()
        if "error" in outcome:
            raise error_of(*outcome["error"])
        if "result" not in outcome:
            errors.seek(0)
            raise Error(f"{launcher} ended with status {process.returncode}:\n{errors.read()}")
    return dict(outcome["result"])


def _send(kind: str, content: Any) -> None:
    with suppress(OSError):  # the run must still save if the caller has gone
        os.write(sys.stdout.fileno(), f"{_MARK}{json.dumps([kind, content])}\n".encode())


def _stop_at_end_of_input(channel: Channel) -> None:
    os.read(sys.stdin.fileno(), 1)
    channel.stop()


def serve() -> None:
    """The program of each rank."""
    task = json.loads(sys.argv[1])
    channel = Channel(task["device"], task["threads"])
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: channel.stop())
    world = launched_world()
    if world.is_root:
        task["text"] = json.loads(sys.stdin.readline())
        threading.Thread(target=_stop_at_end_of_input, args=[channel], daemon=True).start()
    try:
        if world.size != task["ranks"]:
            raise Error("the launcher is of another MPI than Lockstep; set LOCKSTEP_MPIRUN")
        result = channel.wait(lambda: perform(world, channel, task), _send)
    except Error as error:
        if world.is_root or lib.lk_world_has_left(world.pointer):
            _send("error", [error.status, str(error)])
    else:
        if world.is_root:
            _send("result", result)
