"""A model with its parameters: predicting, evaluating and exporting."""

import itertools
import json
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lockstep import _arrays
from lockstep._arrays import Array, as_array, dims_of
from lockstep._channel import Channel
from lockstep._errors import InvalidError
from lockstep._handle import Handle
from lockstep._job import Settings, assignments, plain
from lockstep._launch import check_ranks, launch
from lockstep._library import Strings, StrPath, check, from_c, lib, to_c
from lockstep._progress import Progress
from lockstep._run_arrays import digest_of
from lockstep._state_dict import as_state_dict, read_safetensors
from lockstep._tasks import Task, apply_to_files, open_checkpoint
from lockstep._world import Communicator

Fields = Mapping[str, Any]
Sizes = int | Sequence[int]
Self = TypeVar("Self", bound="Network")


def merged(fields: Fields | None, named: Fields) -> dict[str, Any]:
    if fields is not None and not hasattr(fields, "keys"):
        raise InvalidError(
            "pass each field by its name, as in x=array, or a dict of them, "
            f"not a bare {type(fields).__name__}"
        )
    return {**({} if fields is None else fields), **named}


class _Field(NamedTuple):
    shape: tuple[int, ...]
    is_static: bool
    subtract: float

    def fits(self, array: Array) -> bool:
        """Whether it holds examples as the model takes them. Axes of size 1 do not count."""
        return [n for n in array.shape[1:] if n != 1] == [n for n in self.shape if n != 1]


def _is_source(value: object) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, str | os.PathLike | Mapping)


def _sizes(sizes: Sizes) -> list[int]:
    found = [operator.index(size) for size in np.atleast_1d(sizes)]
    if len(found) > lib.LK_MAX_RANK:
        raise InvalidError(f"a tile has at most {lib.LK_MAX_RANK} axes")
    return found


class Network:
    """What `load` returns.

    Its calls take fields as keywords, or in a dictionary if a name is no free keyword. A field is
    an array or a source, such as "data.h5:/x". Without fields they take the job's `split`, which is
    the validation set by default.
    """

    def __init__(self, handle: Handle, launched: Task | None = None) -> None:
        self._handle = handle
        self._launched = launched or {"ranks": 1, "settings": []}
        self._fields: dict[str, _Field] = {}
        with handle.using() as trainer:
            for index in itertools.count():
                field = lib.lk_trainer_field(trainer, index)
                if not field.name:
                    break
                found = _Field(dims_of(field.shape), field.is_static, field.subtract)
                self._fields[from_c(field.name)] = found

    def close(self) -> None:
        """Frees the model's memory now. With a communicator, nothing else frees it."""
        self._handle.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def classes(self) -> list[str]:
        """The names of the target's classes, if its data has any."""
        with self._handle.using() as trainer:
            names = lib.lk_trainer_class_names(trainer)
            return [from_c(names.items[i]) for i in range(names.count)]

    def predict(
        self,
        fields: Fields | None = None,
        /,
        *,
        layer: str | None = None,
        split: str | None = None,
        tile: Sizes = (),
        overlap: Sizes = (),
        **named: Any,
    ) -> Array:
        """Returns the output of `layer`, or of the last one, for each example."""
        given = merged(fields, named)
        if given and not any(map(_is_source, given.values())):
            given = {name: as_array(name, value) for name, value in given.items()}
            if not (split or _sizes(tile) or _sizes(overlap)) and self._takes_from_memory(given):
                return self._apply(given, layer)
        with self._scratch() as directory:
            path, result = directory / "output.h5", None
            layers = [layer] if layer else []
            self._on_files("predict", given, split, tile, overlap, path, layers)
            with self._handle.world.agreeing():
                if self._handle.world.is_root:
                    result = _arrays.load(f"{path}:/{layer or 'output'}")
        return np.asarray(self._handle.broadcast(result))

    def predict_to(
        self,
        path: StrPath,
        fields: Fields | None = None,
        /,
        *,
        layers: Sequence[str] = (),
        split: str | None = None,
        tile: Sizes = (),
        overlap: Sizes = (),
        **named: Any,
    ) -> None:
        """Writes HDF5, CSV or netCDF, as `lockstep predict` does."""
        self._on_files("predict", merged(fields, named), split, tile, overlap, path, layers)

    def evaluate(
        self,
        fields: Fields | None = None,
        /,
        *,
        split: str | None = None,
        tile: Sizes = (),
        overlap: Sizes = (),
        **named: Any,
    ) -> dict[str, Any]:
        """Returns the number of `examples`, the `loss` and the job's metrics."""
        scores = self._on_files("evaluate", merged(fields, named), split, tile, overlap)
        return {key: np.array(x) if isinstance(x, list) else x for key, x in scores.items()}

    def parameters(self) -> dict[str, Array]:
        """Copies of the parameters and statistics, as checkpoints have them."""
        found, w = {}, self._handle.workspace
        for index in itertools.count():
            with self._handle.using() as trainer:
                if not (name := lib.lk_trainer_parameter_name(trainer, index)):
                    break
                found[from_c(name)] = w.unwrap(lib.lk_trainer_parameter(trainer, w.pointer, name))
        return found

    def state_dict(self, module: Any = None) -> dict[str, Any]:
        """The weights for PyTorch's `load_state_dict`: tensors if it is installed, or arrays.

        A `module` tells which are complex, and adds its integer buffers and its extra state.
        """
        with self._scratch() as directory:
            path, arrays = directory / "model.safetensors", {}
            self.export(path)
            with self._handle.world.agreeing():
                if self._handle.world.is_root:
                    arrays = read_safetensors(path)
        return as_state_dict(self._handle.broadcast(arrays), module)

    def export(self, path: StrPath, *, layers: Sequence[str] = ()) -> None:
        """Writes FILE.safetensors, or FILE.onnx with `layers` as further outputs."""
        names = Strings(layers)
        with self._handle.using() as trainer:
            if Path(path).suffix == ".onnx":
                check(lib.lk_trainer_export_onnx(trainer, names.items, names.count, to_c(path)))
            elif Path(path).suffix == ".safetensors" and not layers:
                check(lib.lk_trainer_export_safetensors(trainer, to_c(path)))
            else:
                raise InvalidError(f"{path} must end in .onnx, or in .safetensors without `layers`")

    def _takes_from_memory(self, arrays: dict[str, Array]) -> bool:
        if self._handle.comm is not None:  # each rank has its own, and must not wait for the others
            return True
        if self._launched["ranks"] > 1 or self._launched["settings"]:
            return False
        fields = self._fields.items()
        return not any(f.is_static or (n in arrays and not f.fits(arrays[n])) for n, f in fields)

    def _apply(self, arrays: dict[str, Array], layer: str | None) -> Array:
        for name, field in self._fields.items():
            if field.subtract and name in arrays:
                arrays[name] = _subtract(arrays[name], field.subtract)
        w = self._handle.workspace
        with self._handle.using() as trainer:
            batch, names = self._handle.examples(arrays)
            return w.unwrap(
                lib.lk_trainer_apply(trainer, w.pointer, batch, len(names), to_c(layer))
            )

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A temporary directory of rank 0."""
        with ExitStack() as stack:
            directory = None
            with self._handle.world.agreeing():
                if self._handle.world.is_root:
                    directory = stack.enter_context(TemporaryDirectory(prefix="lockstep-"))
            yield Path(self._handle.broadcast(directory))

    def _assignment(self, name: str, value: Any, directory: Path, digests: list[str]) -> str:
        """A field as `--data` has it."""

        def write(_: str, array: Array) -> str:
            digests.append(digest_of(array) if self._handle.world.size > 1 else "")
            source = f"{directory}/{len(digests)}.h5:/{name}"
            if self._handle.world.is_root:
                _arrays.save(array, source)
            return source

        if not _is_source(value):
            value, field = as_array(name, value), self._fields.get(name)
            if field and not field.is_static and field.fits(value):  # no `columns` or `window`
                value = {"source": value, "subtract": field.subtract}
        source = plain(value, ("data", "test", name), write)
        return f"{name}={source if isinstance(source, str) else json.dumps(source)}"

    def _on_files(
        self,
        kind: str,
        given: Fields,
        split: str | None,
        tile: Sizes,
        overlap: Sizes,
        output: StrPath | None = None,
        layers: Sequence[str] = (),
    ) -> dict[str, Any]:
        world, channel, ranks = self._handle.world, self._handle.channel, self._launched["ranks"]
        digests: list[str] = []
        with self._handle.using() as trainer, self._scratch() as directory:
            with world.agreeing():
                world.check_thread_support()
                task = self._launched | {
                    "kind": kind,
                    "fields": [self._assignment(*f, directory, digests) for f in given.items()],
                    "split": split,
                    "tile": _sizes(tile),
                    "overlap": _sizes(overlap),
                    "output": None if output is None else os.fspath(output),
                    "layers": [layers] if isinstance(layers, str) else list(layers),
                }
            world.check_same(
                "their arrays, which must hold the examples of all ranks", str(digests)
            )
            if ranks > 1:
                return channel.wait(lambda: launch(ranks, channel, task), Progress(quiet=True))
            return channel.wait(lambda: apply_to_files(trainer, task), Progress(quiet=True))


def _subtract(array: Array, offset: float) -> Array:
    """Integers stay integers if they can, since they may be indices."""
    if array.dtype.kind != "f" and offset.is_integer():
        return array.astype(np.int64) - int(offset)
    return array.astype(np.float64) - offset


def _refuse_array(name: str, _: Array) -> None:
    raise InvalidError(f"data.{name}: pass arrays to `predict` or `evaluate`, not in `settings`")


def load(
    checkpoint: StrPath,
    *,
    ranks: int | None = None,
    comm: Communicator | None = None,
    settings: Settings | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Network:
    """Opens a checkpoint, with `settings` that change no parameter.

    With `ranks`, each prediction or evaluation starts so many processes.
    """
    path, changes = os.fspath(checkpoint), assignments(settings, _refuse_array)
    launched = {"ranks": check_ranks(ranks, comm), "settings": changes, "path": path}
    launched |= {"device": device, "threads": threads}
    whole = ["distributed.shard_parameters=false"] if comm else []  # so arrays need no collective
    opener = partial(open_checkpoint, path=path, settings=whole + changes)
    return Network(Handle(opener, comm, Channel(device, threads)), launched)


def predict(
    checkpoint: StrPath,
    fields: Fields | None = None,
    /,
    *,
    ranks: int | None = None,
    comm: Communicator | None = None,
    **named: Any,
) -> Array:
    """Loads a checkpoint for one call of `Network.predict`, which takes the other arguments."""
    with load(checkpoint, ranks=ranks, comm=comm) as network:
        return network.predict(fields, **named)
