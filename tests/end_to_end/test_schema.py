"""docs/job.schema.json takes the jobs that the command takes, and refuses its usual mistakes."""

import json
from pathlib import Path

import pytest
import yaml

from harness import failure, train, write_job

jsonschema = pytest.importorskip("jsonschema")

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
HEAD = "{type: dense, units: 3}"
BLOCK = "blocks: {b: {args: {n: 4, f: relu, w: 3}, layers: [%s]}}\nlayers: [{type: b, n: 3}]"

ACCEPTED = [
    "train: {optimizer: {type: adam, lr: 1e-3, betas: [9e-1, .99]}, steps: 1e1}",
    "train: {optimizer: sgd, schedule: {warmup_steps: 2}, shuffle: {block: 2}, clip_norm: null}",
    "train: {drop_last: 'yes', shuffle: off, seed: '7'}",
    "distributed: {shard_optimizer: false, cache: 4e9}",
    "data: {validation: 0.25}",
    "data: {validation: {fraction: 0.25, seed: 3, group: y}, test: {x: 'test.h5:/x'}}",
    "data: {train: {x: {source: ['train.h5:/x'], columns: '0:5'}, y: ['train.h5:/y']}}",
    f"layers: [relu, {{type: tanh, name: 7}}, {{type: identity, input: 7}}, {HEAD}]",
    "layers: [{type: dense, units: 3, activation: {type: leaky_relu, slope: 0.1}, init: zeros}]",
    "metrics: [accuracy, {type: top_k_accuracy, k: 2, mask: null}]",
    BLOCK
    % "$f, {type: $f}, {type: reshape, shape: [-1]}, {type: dense, units: $n, activation: $f}",
    BLOCK % "{type: dense, units: $n, init: {type: normal, std: $w}}, {type: reshape, shape: [$w]}",
]

REFUSED = [
    "trian: {}",
    "losses: null",
    "losses: {type: cross_entropy, target: y}",
    "losses: [{type: crossentropy, target: y}]",
    "losses: [{type: cross_entropy, target: y, label_smoothing: 2}]",
    "metrics: [acuracy]",
    "train: {batch_size: 0}",
    "train: {batch_size: 1.5}",
    "train: {batch_size: many}",
    "train: {lr: 0.1}",
    "train: {dtype: float32}",
    "train: {drop_last: maybe}",
    "train: {shuffle: sometimes}",
    "train: {shuffle: {blocks: 2}}",
    "train: {optimizer: adamm}",
    "train: {optimizer: {lr: 0.1}}",
    "train: {optimizer: {type: adam, momentum: 0.9}}",
    "train: {optimizer: {type: adam, lr: -0.1}}",
    "train: {optimizer: {type: adam, betas: [0.9, 1]}}",
    "train: {schedule: step}",
    "train: {schedule: {final: 0.1}}",
    "train: {early_stopping: {metric: loss}}",
    "checkpoint: {every: 10}",
    "data: {validation: 10}",
    "data: {validation: {fraction: 0.1, sed: 3}}",
    "data: {train: {x: train.h5, y: 'train.h5:/y'}}",
    "data: {train: {x: {source: 'train.h5:/x', column: 0}, y: 'train.h5:/y'}}",
    "layers: []",
    "layers: [dense]",
    f"layers: [flaten, {HEAD}]",
    "layers: [{type: dnese, units: 3}]",
    "layers: [{units: 3}]",
    "layers: [{type: dense}]",
    "layers: [{type: dense, units: 3, unit: 3}]",
    "layers: [{type: dense, units: [3]}]",
    "layers: [{type: dense, units: 3, activation: rellu}]",
    "layers: [{type: dense, units: 3, init: {type: normal}}]",
    f"layers: [{{type: relu, units: 3}}, {HEAD}]",
    f"layers: [{{type: dropout, rate: 50}}, {HEAD}]",
    f"layers: [{{type: conv1d, channels: 2, kernel: 3, padding: full}}, flatten, {HEAD}]",
    BLOCK % "{type: dense, unit: $n}",
    BLOCK % "{type: dense, units: n}",
    "blocks: {b: {arguments: {}, layers: [relu]}}",
]


def changed_job(change):
    """The keys of `change` replace the job's, and within a section that section's."""
    write_job()
    job = yaml.safe_load(Path("job.yaml").read_text())
    for key, value in yaml.safe_load(change).items():
        both_are_maps = isinstance(job.get(key), dict) and isinstance(value, dict)
        job[key] = job[key] | value if both_are_maps else value
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return job


def test_it_is_a_schema_whose_references_all_lead_somewhere():
    VALIDATOR.check_schema(SCHEMA)
    references = {rest.split('"')[0] for rest in json.dumps(SCHEMA).split("#/definitions/")[1:]}
    assert references == SCHEMA["definitions"].keys()


def test_keys_have_descriptions_and_typed_defaults():
    keys = SCHEMA["definitions"]["train"]["properties"]
    assert all(key["description"] for key in keys.values())
    defaults = [keys[name]["default"] for name in ("log_every", "shuffle", "dtype", "drop_last")]
    assert json.dumps(defaults) == '[50, true, "f32", false]'


@pytest.mark.parametrize("folder", ["tests/cases", "bench", "examples"])
def test_it_accepts_every_job_of_the_project(folder):
    paths = sorted((ROOT / folder).rglob("*.yaml"))
    assert paths
    faults = {
        str(path): error.message
        for path in paths
        for error in VALIDATOR.iter_errors(yaml.safe_load(path.read_text()))
    }
    assert faults == {}


@pytest.mark.parametrize("change", ACCEPTED)
def test_it_accepts_what_the_command_does(change):
    VALIDATOR.validate(changed_job(change))
    train("run", "--stop-at-step", 0)


@pytest.mark.parametrize("change", REFUSED)
def test_it_refuses_what_the_command_does(change):
    assert not VALIDATOR.is_valid(changed_job(change))
    failure("train", "job.yaml")


@pytest.mark.parametrize("key", ["batch_size", "epochs", "optimizer"])
def test_it_misses_a_key_that_training_needs(key):
    job = changed_job("{}")
    del job["train"][key]
    assert not VALIDATOR.is_valid(job)
