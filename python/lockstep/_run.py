"""A run directory, as Python sees it."""

import html
import json
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lockstep._arrays import Array
from lockstep._channel import Channel
from lockstep._errors import InvalidError
from lockstep._library import Strings, StrPath, check, ffi, lib, to_c
from lockstep._progress import Progress
from lockstep._world import world_of


def _column(values: list[Any]) -> Array:
    if not any(isinstance(value, list) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    column = np.empty(len(values), object)
    for i, value in enumerate(values):
        column[i] = None if value is None else np.array(value, float)
    return column


class Run:
    """The run in a directory. It need not have ended, nor have been started from Python."""

    def __init__(self, directory: StrPath) -> None:
        self.directory = Path(directory).absolute()
        if not (self.directory / "checkpoints").is_dir():
            raise InvalidError(f"{directory} holds no run")

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    @property
    def latest(self) -> Path:
        """The newest checkpoint."""
        return self.directory / "latest.h5"

    @property
    def best(self) -> Path:
        """The checkpoint with the best validation score, or the newest if none has a score."""
        best = self.directory / "best.h5"
        return best if best.exists() else self.latest

    @property
    def history(self) -> dict[str, Array]:
        """The log, with a column for each key. A line that lacks a key has NaN there."""
        text = (self.directory / "metrics.jsonl").read_text("utf-8")
        lines = [json.loads(line) for line in text.split("\n")[:-1]]  # the last may be unfinished
        keys = dict.fromkeys(key for line in lines for key in line)
        return {key: _column([line.get(key) for line in lines]) for key in keys}

    def report(self, path: StrPath) -> None:
        """Writes the web page of `lockstep report`."""
        channel, directories, output = Channel(), Strings([self.directory]), to_c(path)
        options = ffi.new("lk_report_options *", (directories.names, output))
        with closing(world_of(None)) as world:
            check(lib.lk_write_report(world.pointer, channel.resources, options))
        channel.drain(Progress(quiet=True))

    def _repr_html_(self) -> str:
        with TemporaryDirectory() as directory:
            path = Path(directory, "report.html")
            self.report(path)
            page = html.escape(path.read_text("utf-8"))
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 48em; border: 0"></iframe>'
