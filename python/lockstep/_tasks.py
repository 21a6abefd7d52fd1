"""What ranks do with files. Arguments and results have JSON's types, to pass between processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lockstep._channel import Channel, scores_of
from lockstep._library import Strings, check, ffi, lib, to_c
from lockstep._world import World

Task = dict[str, Any]


def open_trainer(opener: Any, world: World, channel: Channel, *arguments: Any) -> Any:
    made = ffi.new("lk_trainer **")
    check(opener(world.pointer, channel.resources, *arguments, made))
    return made[0]


def open_checkpoint(world: World, channel: Channel, path: str, settings: list[str]) -> Any:
    changes = Strings(settings)
    opener = lib.lk_trainer_from_changed_checkpoint
    return open_trainer(opener, world, channel, to_c(path), changes.names)


@contextmanager
def _freeing(trainer: Any) -> Iterator[Any]:
    try:
        yield trainer
    finally:
        lib.lk_trainer_free(trainer)


def _train(world: World, channel: Channel, task: Task) -> None:
    settings, unused = Strings(task["settings"]), Strings(task["init_unused"])
    members = {name: to_c(task[name]) for name in ("folder", "init", "resume")} | {
        "init_partial": task["init_partial"],
        "init_unused": unused.names,
        "stop": task["stop_at_step"] is not None,
        "stop_at_step": task["stop_at_step"] or 0,
        "time_limit": task["time_limit"] or 0,
        "interrupt": channel.interrupt,
    }
    options = ffi.new("lk_run_options *", members)
    opener, job = lib.lk_trainer_for_run, task["path"]
    if job is None:
        opener, job = lib.lk_trainer_from_text_for_run, task["text"]
    arguments = (to_c(job), settings.items, settings.count, options)
    with _freeing(open_trainer(opener, world, channel, *arguments)) as trainer:
        check(lib.lk_trainer_run(trainer, options))


def apply_to_files(trainer: Any, task: Task) -> dict[str, Any]:
    """Predicts, or evaluates and returns the scores."""
    fields, layers = Strings(task["fields"]), Strings(task["layers"])
    split, output = to_c(task["split"]), to_c(task["output"])
    sizes = [(len(task[name]), task[name]) for name in ("tile", "overlap")]
    data = (fields.items, fields.count, split, *sizes)
    if task["kind"] == "predict":
        check(lib.lk_trainer_predict(trainer, data, layers.items, layers.count, output))
        return {}
    scores = ffi.new("lk_scores *")
    check(lib.lk_trainer_evaluate_each(trainer, data, output, scores))
    return {"examples": scores.examples} | scores_of(scores)


def perform(world: World, channel: Channel, task: Task) -> dict[str, Any]:
    if task["kind"] == "train":
        _train(world, channel, task)
        return {}
    with _freeing(open_checkpoint(world, channel, task["path"], task["settings"])) as trainer:
        return apply_to_files(trainer, task)
