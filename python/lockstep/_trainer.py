"""Training inside a program, which supplies each batch."""

import functools
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any

from lockstep._arrays import Array, as_array
from lockstep._channel import Channel
from lockstep._errors import InvalidError
from lockstep._handle import Handle
from lockstep._job import Job, PlainJob, Settings
from lockstep._library import Strings, StrPath, check, ffi, lib, to_c
from lockstep._network import Fields, Network, merged
from lockstep._progress import Progress
from lockstep._tasks import open_trainer
from lockstep._world import Communicator, World


def _shape_of_examples(_: str, array: Array) -> dict[str, Any]:
    return {"shape": list(array.shape[1:])}


def _open(world: World, channel: Channel, job: Job, settings: Settings | None) -> Any:
    with TemporaryDirectory(prefix="lockstep-") as directory:
        with world.agreeing():
            plain = PlainJob.of(job, settings, _shape_of_examples)
            if world.is_root and plain.model is not None:
                plain.save_model(directory)
        changes = Strings(plain.settings)
        opener, source = lib.lk_trainer_from_job, plain.path
        if source is None:
            opener, source = lib.lk_trainer_from_text, plain.text
        with plain.locating_errors():
            trainer = open_trainer(
                opener, world, channel, to_c(source), changes.items, changes.count
            )
    channel.drain(Progress(True, plain.locate))
    return trainer


class Trainer(Network):
    """Trains a job whose fields have a `shape` instead of a source.

    An array in the job only gives the shape of its examples. With `comm`, every call is collective
    but `predict` on arrays, `parameters` and the properties.
    """

    def __init__(
        self,
        job: Job,
        *,
        comm: Communicator | None = None,
        settings: Settings | None = None,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        opener = functools.partial(_open, job=job, settings=settings)
        super().__init__(Handle(opener, comm, Channel(device, threads)))

    @property
    def steps_done(self) -> int:
        with self._handle.using() as trainer:
            return int(lib.lk_trainer_steps_done(trainer))

    def step(self, fields: Fields | None = None, /, **named: Any) -> float:
        """Makes one optimizer step, on the examples of all ranks as one batch. Returns its loss.

        A rank may pass any number of examples, or no fields.
        """
        arrays: dict[str, Array | None] = {}
        refusal = None
        try:
            given = merged(fields, named)
        except InvalidError as error:
            given, arrays["fields"], refusal = {}, None, error
        for name, value in given.items():
            try:
                arrays[name] = as_array(name, value)
            except InvalidError as error:  # the library then fails the step on all ranks
                arrays[name], refusal = None, error
        loss = ffi.new("double *")
        with self._handle.using() as trainer:
            batch, names = self._handle.examples(arrays)
            status = lib.lk_trainer_step(trainer, batch, len(names), loss)
            if refusal:
                raise refusal
            check(status)
        return float(loss[0])

    def save(self, path: StrPath) -> None:
        """Writes the whole training state to a checkpoint."""
        with self._handle.using() as trainer:
            check(lib.lk_trainer_save(trainer, to_c(path)))

    def resume(self, path: StrPath) -> None:
        """Loads the whole training state from a checkpoint."""
        with self._handle.using() as trainer:
            check(lib.lk_trainer_resume(trainer, to_c(path)))

    def load_parameters(
        self, path: StrPath, *, partial: bool = False, unused: Sequence[str] = ()
    ) -> None:
        """Loads safetensors or a checkpoint's parameters, as `--init` does."""
        names = Strings(unused)
        with self._handle.using() as trainer:
            check(lib.lk_trainer_load_parameter_subset(trainer, to_c(path), partial, names.names))

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Sets those that are named to rank 0's values, in the layout of `parameters`."""
        with self._handle.using(), self._handle.world.agreeing():
            arrays = {name: as_array(name, value) for name, value in parameters.items()}
        for name, array in arrays.items():
            with self._handle.using() as trainer:
                values = self._handle.workspace.wrap(array)
                check(lib.lk_trainer_set_parameter(trainer, to_c(name), values))
