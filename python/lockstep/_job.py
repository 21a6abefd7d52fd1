"""A job as the library takes it: a path or a text, and settings."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lockstep._arrays import Array, as_array, is_array
from lockstep._errors import Error, InvalidError
from lockstep._library import StrPath

Job = StrPath | Mapping[str, Any]
Settings = Mapping[str, Any]
Keys = tuple[str | int, ...]

# Gives what stands in a job for an array, which has a name such as "train.image".
ArrayHandler = Callable[[str, Array], Any]


def _subscript(keys: Keys) -> str:
    return "job" + "".join(f"[{key!r}]" for key in keys)


def _is_source(keys: Keys) -> bool:
    return len(keys) >= 3 and keys[0] == "data" and keys[3:] in ((), ("source",), ("lengths",))


def plain(value: Any, keys: Keys, on_array: ArrayHandler) -> Any:
    """`value`, which lies at `keys` in a job, in JSON's types."""
    if is_array(value) and _is_source(keys):
        name = ".".join(str(key) for key in keys[1:4] if key != "source")
        return on_array(name, as_array(f"data.{name}", value))
    if is_array(value) and _is_source(keys[:-1]) and isinstance(keys[-1], int):
        raise InvalidError(
            f"{_subscript(keys[:-1])} is a list of arrays; make one of them, with numpy.stack or "
            "numpy.concatenate"
        )
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item, (*keys, key), on_array) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, (*keys, i), on_array) for i, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    advice = "; convert a module with lockstep.from_torch" if keys == ("model",) else ""
    raise InvalidError(f"{_subscript(keys)} cannot be a {type(value).__name__}{advice}")


def _lines(
    value: Any, keys: Keys = (), start: str = "", end: str = ""
) -> Iterator[tuple[Keys, str]]:
    """JSON with a line for each value, so that the line in a message tells the keys."""
    if not value or not isinstance(value, dict | list):
        yield keys, start + json.dumps(value) + end
        return
    is_map = isinstance(value, dict)
    yield keys, start + ("{" if is_map else "[")
    for i, key in enumerate(value if is_map else range(len(value))):
        label = f"{json.dumps(key)}: " if is_map else ""
        yield from _lines(value[key], (*keys, key), label, "," if i < len(value) - 1 else "")
    yield keys, ("}" if is_map else "]") + end


def assignments(settings: Settings | None, on_array: ArrayHandler) -> list[str]:
    return [
        f"{key}={json.dumps(plain(value, tuple(key.split('.')), on_array))}"
        for key, value in (settings or {}).items()
    ]


@dataclass
class PlainJob:
    path: str | None
    tree: dict[str, Any]
    settings: list[str]
    model: Any = None  # an object that has yet to be saved

    @classmethod
    def of(cls, job: Job, settings: Settings | None, on_array: ArrayHandler) -> "PlainJob":
        if isinstance(job, str | os.PathLike):
            return cls(os.fspath(job), {}, assignments(settings, on_array))
        if not isinstance(job, Mapping):
            raise InvalidError(f"a job is a path or a dictionary, not a {type(job).__name__}")
        rest = dict(job)
        model = rest.pop("model") if hasattr(job.get("model"), "save") else None
        return cls(None, plain(rest, (), on_array), assignments(settings, on_array), model)

    def save_model(self, directory: StrPath) -> None:
        self.model.save(Path(directory, "model"))
        self.tree["model"] = str(Path(directory, "model.yaml").absolute())

    @property
    def text(self) -> str:
        return "\n".join(line for _, line in _lines(self.tree))

    def locate(self, message: str) -> str:
        """Names keys instead of the lines of a text that the user has never seen."""
        if self.path is not None:
            return message
        lines = [keys for keys, _ in _lines(self.tree)]
        found = re.match(r"the job:(\d+):", message)
        if not found or int(found[1]) > len(lines):
            return message
        return f"{_subscript(lines[int(found[1]) - 1])}:{message[found.end() :]}"

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.args = (self.locate(str(error)),)
            raise
