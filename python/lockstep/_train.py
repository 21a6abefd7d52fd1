"""What `lockstep train` does."""

import hashlib
import operator
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lockstep._channel import Channel
from lockstep._errors import InvalidError
from lockstep._job import Job, PlainJob, Settings
from lockstep._launch import check_ranks, launch
from lockstep._library import StrPath
from lockstep._progress import Progress
from lockstep._run import Run
from lockstep._run_arrays import RunArrays
from lockstep._tasks import perform
from lockstep._world import Communicator, launched_world, world_of


def train(
    job: Job,
    out: StrPath | None = None,
    *,
    ranks: int | None = None,
    comm: Communicator | None = None,
    settings: Settings | None = None,
    init: StrPath | None = None,
    init_partial: bool = False,
    init_unused: Sequence[str] = (),
    resume: StrPath | None = None,
    stop_at_step: int | None = None,
    time_limit: float | None = None,
    device: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
) -> Run:
    """Trains a job into the directory `out`, or continues the run that is there.

    The job is a path, or a dictionary in which a field may be an array. `ranks` starts so many
    processes. With `comm`, or under a launcher, all ranks make this call with the same job.
    `settings` are changes such as {"train.epochs": 5}, and `time_limit` is in seconds. The other
    arguments are the command's flags. Ctrl-C saves the run before it raises KeyboardInterrupt.
    """
    ranks = check_ranks(ranks, comm)
    if out is None:
        out = Path("runs", Path(job).stem if isinstance(job, str | os.PathLike) else "job")
    if not os.fspath(out):
        raise InvalidError("a run needs a directory to write to")
    if time_limit is not None and not time_limit > 0:
        raise InvalidError(f"`time_limit` must be a positive number of seconds, not {time_limit}")
    directory = Path(out)
    with ExitStack() as stack:
        world = launched_world() if comm is None else world_of(comm)
        if comm is not None:
            stack.callback(world.close)
        arrays = RunArrays(directory)
        stack.callback(arrays.remove_unused)
        with world.agreeing():
            world.check_thread_support()
            plain = PlainJob.of(job, settings, arrays.add)
        world.check_same("their `out`", str(directory))
        world.check_same(
            "their job or its arrays, which must hold the examples of all ranks",
            "the hash "
            + hashlib.sha256(repr((plain.tree, plain.settings)).encode()).hexdigest()[:16],
        )
        with world.agreeing():
            if world.is_root:
                arrays.write()
            if world.is_root and plain.model is not None:
                directory.mkdir(parents=True, exist_ok=True)
                plain.save_model(stack.enter_context(TemporaryDirectory(dir=directory)))
        task = {
            "kind": "train",
            "path": plain.path,
            "text": plain.text,
            "settings": plain.settings,
            "folder": str(directory),
            "init": None if init is None else os.fspath(init),
            "init_partial": bool(init_partial),
            "init_unused": [init_unused] if isinstance(init_unused, str) else list(init_unused),
            "resume": None if resume is None else os.fspath(resume),
            "stop_at_step": None if stop_at_step is None else operator.index(stop_at_step),
            "time_limit": time_limit and float(time_limit),
            "device": device,
            "threads": threads and operator.index(threads),
        }
        channel, progress = Channel(device, threads), Progress(quiet, plain.locate)
        stack.callback(progress.end_line)
        call = partial(launch, ranks) if ranks > 1 else partial(perform, world)
        with plain.locating_errors():
            channel.wait(lambda: call(channel, task), progress)
    return Run(directory)
