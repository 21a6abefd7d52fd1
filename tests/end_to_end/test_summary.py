"""`summary` of jobs and checkpoints, and the tables that `eval` prints."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from harness import (
    BINARY,
    command,
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    sets,
    train,
    write_job,
)


def summary(path, *words, **options):
    return json.loads(lockstep("summary", path, "--json", *words, **options).stdout)


def rows(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    ("shape", "layer", "output", "size", "multiplications"),
    [
        ((7, 5), {"type": "dense", "units": 4}, [7, 4], 24, 7 * 20),
        (
            (9, 8, 4),
            {"type": "conv2d", "channels": 6, "kernel": 3, "stride": 2, "groups": 2},
            [4, 3, 6],
            6 * 18 + 6,
            12 * 6 * 18,
        ),
        (
            (3, 4, 5),
            {"type": "conv_transpose2d", "channels": 2, "kernel": 2, "stride": 2},
            [6, 8, 2],
            42,
            12 * 40,
        ),
        ((7, 5), {"type": "lstm", "units": 3}, [7, 3], 12 * 10, 7 * 12 * 8),
        ((7, 5), {"type": "gru", "units": 3, "bidirectional": True}, [7, 6], 180, 14 * 9 * 8),
        ((7, 4), {"type": "attention", "heads": 2}, [7, 4], 80, 4 * 7 * 16 + 2 * 49 * 4),
        ((7, 5), {"type": "batch_norm"}, [7, 5], 10, 0),
    ],
)
def test_a_layer_has_its_shape_parameters_and_flops(shape, layer, output, size, multiplications):
    write_job(examples(6, shape=shape), layers=[layer, "flatten", {"type": "dense", "units": 3}])
    got = summary("job.yaml")
    first, flat, head = got["layers"]
    assert (first["shape"], first["parameters"]) == (output, size)
    assert [x["flops"] for x in got["layers"]] == [2 * multiplications, 0, 6 * np.prod(output)]
    assert (flat["shape"], got["fields"][0]["shape"]) == ([np.prod(output)], list(shape))
    assert got["parameters"] == got["trained"] == size + head["parameters"]
    assert got["flops"] == first["flops"] + head["flops"]


def test_shared_parameters_count_once_and_frozen_ones_are_not_trained():
    dense = {"type": "dense", "units": 5}
    layers = [dense | {"frozen": True}, dense | {"name": "a", "activation": "relu"}]
    write_job(layers=[*layers, dense | {"share": "a"}])
    got = summary("job.yaml")
    counts = [(x["parameters"], x["trained"], x["flops"], x["activation"]) for x in got["layers"]]
    assert counts == [(30, 0, 50, None), (30, 30, 50, "relu"), (0, 0, 50, None)]
    train("run")
    assert got["parameters"] == sum(array.size for array in parameters("run").values())
    assert got["steps"] == logged("run", "step")[-1]


def test_the_table_speaks_once_and_follows_settings():
    write_job()
    said = rows(lockstep("summary", "job.yaml", *sets("layers.0.units=2000"), ranks=2).stdout)
    assert said.count(["hidden", "dense,", "tanh", "[2000]", "12,000", "20", "k"]) == 1
    assert ["total", "18,003", "32", "k"] in said
    assert ["memory", "on", "2", "ranks"] in said


def test_a_model_beyond_any_memory():
    write_job(layers=[{"type": "dense", "units": 10**6, "repeat": 2}], metrics=[])
    size = 8 * (10**12 + 7 * 10**6)
    memory = summary("job.yaml", "--ranks", 64)["memory"]
    parts = {name: part["bytes"] for name, part in memory["parts"].items()}
    assert parts["parameters"] == pytest.approx(size, rel=1e-5)
    assert parts["optimizer"] == pytest.approx(2 * size / 64, rel=1e-5)
    assert memory["across_nodes"] == 0  # so much is sharded there too
    assert memory["rank_0"] == pytest.approx(sum(parts.values()))
    assert memory["node"] == pytest.approx((1 + 64 + 2 + 1) * size, rel=0.01)  # and saving


def test_the_all_reduce_of_a_small_model_has_several_buckets_on_many_ranks():
    write_job(layers=[{"type": "dense", "units": 1000, "repeat": 3}], metrics=[])
    estimates = {e["nodes"]: e for e in summary("job.yaml", "--ranks", 1024)["all_reduce"]}
    assert list(estimates) == [8, 32, 128, 512, 1024]
    on_512 = estimates[512]
    assert (on_512["buckets"], on_512["bucket_size"]) == (8, 2**18)
    assert on_512["node_messages"] == 8 * 2 * 2 * 3 * 7  # buckets, ranks, halves, rounds, peers
    assert on_512["node_bytes"] == 2 * 511 / 512 * 8 * 2**21
    said = rows(lockstep("summary", "job.yaml", "--ranks", 1024).stdout)
    assert ["on", "512", "nodes", "672"] in [row[:4] for row in said]
    assert "all_reduce" not in summary("job.yaml")


@pytest.mark.repeat
def test_the_all_reduce_is_that_of_the_simulation():
    if not shutil.which("smpicc"):
        pytest.skip("the simulation needs SimGrid")
    script = Path(__file__).parents[2] / "bench" / "simulate.py"
    said = subprocess.check_output(
        [sys.executable, "-B", script, BINARY, "summary", "16x2"], text=True
    )
    pairs = re.findall(r"([\d.]+) (?:messages a node|MB|ms), simulated ([\d.]+);", said)
    assert len(pairs) == 3
    for estimated, simulated in pairs:
        assert float(estimated) == pytest.approx(float(simulated), rel=0.05)


def test_examples_are_not_read():
    write_job(data=examples(8) | {"y": np.full(8, 99)})
    assert "holds the class 99" in failure("train", "job.yaml")
    assert summary("job.yaml")["examples"] == 8


def test_a_job_that_a_program_feeds():
    write_job()
    got = summary("job.yaml", *sets("data={train: {x: {shape: [4]}, y: {shape: []}}}"))
    assert (got["parameters"], got["examples"], got["steps"]) == (30 + 21, 0, 0)


def test_a_checkpoint_needs_no_data():
    write_job(metrics=["accuracy", "confusion", "roc_auc"])
    train("run", "--stop-at-step", 10)
    job, want = summary("job.yaml"), evaluate("run/best.h5")
    for name in ("train.h5", "validation.h5"):
        Path(name).unlink()
    assert summary("run/best.h5")["metrics"] == want
    for path in ("run/latest.h5", "run/checkpoints/step-00000010.h5"):
        got = summary(path)
        assert (got["step"], got["steps"], got["finished"]) == (10, 12, False)
        assert got["loss"] == logged("run", "loss")[-1]
        assert got["metrics"]["loss"] == logged("run", "loss", "validation")[-1]
        assert got["best"]["value"] == min(logged("run", "loss", "validation"))
        assert (got["layers"], got["job"]) == (job["layers"], job["job"])
    said = lockstep("summary", "run/latest.h5").stdout
    assert "Step 10 of 12, unfinished" in said
    assert "Validation at step 8" in said
    assert said.endswith(job["job"])


def test_a_stranger_in_a_folder_does_not_get_its_metrics():
    write_job()
    train("a")
    train("b", *sets("train.seed=1"))
    shutil.copy("a/latest.h5", "b/other.h5")
    got = summary("b/other.h5")
    assert got["metrics"] is None
    assert got["finished"]
    assert got["best"]["value"] == min(logged("a", "loss", "validation"))


def test_files_are_told_apart_by_content():
    write_job()
    train("run", "--stop-at-step", 0)
    job = yaml.safe_load(Path("job.yaml").read_text())
    Path("a.h5").write_text(json.dumps(job, separators=(",", ":")))
    Path("b").write_text("# a comment\n" * 500 + yaml.safe_dump(job), encoding="utf-16")
    shutil.copy("run/latest.h5", "c.yaml")
    shutil.copy("train.h5", "d.yaml")
    assert summary("a.h5")["parameters"] == summary("b")["parameters"] == 57
    assert summary("c.yaml")["step"] == 0
    assert len(summary("d.yaml")["datasets"]) == 2
    assert len(summary("c.yaml:/parameters")["datasets"]) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"layers: [dense\n", "not valid YAML"),
        (b"\x1f\x8b\x08\x00: ", "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"", "is empty"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(content, message):
    Path("file").write_bytes(content)
    assert message in failure("summary", "file")


def test_names_cannot_steer_the_terminal():
    name = 'é"\x1b[2J\x9b\n'
    write_job(layers=[{"type": "dense", "name": name, "units": 3}])
    assert summary("job.yaml")["layers"][0]["name"] == name
    heading, _, _, line = lockstep("summary", "job.yaml").stdout.splitlines()[:4]
    assert line.startswith('é"\\x1b[2J\\xc2\\x9b\\x0a  dense')
    assert line.index("dense") == heading.index("type")


def scored(data, loss, metrics, *settings):
    write_job(data, layers=["identity"], losses=[{"type": loss, "target": "y"}], metrics=metrics)
    train("run", "--stop-at-step", 0, *sets(*settings))
    return evaluate("run/latest.h5")


def tables():
    return [rows(text) for text in lockstep("eval", "run/latest.h5").stdout.split("\n\n")]


def test_eval_shows_a_confusion_matrix_with_the_names_of_classes():
    data = {"x": np.eye(3)[[0, 0, 0, 1, 1]], "y": np.array([0, 0, 1, 1, 2])}
    named = "data.train.y={source: 'train.h5:/y', classes: [cat, dog]}"
    scored(data, "cross_entropy", ["confusion", "roc_auc"], named)
    _, confusion, areas = tables()
    assert confusion[2:] == rows(
        "0 cat 2 0 0 1.000\n1 dog 1 1 0 0.500\n2 0 1 0 0.000\nprecision 0.667 0.500 -"
    )
    assert areas[:2] == rows("class roc_auc\n0 cat 0.833333")


def test_eval_shows_the_commonest_mistakes_among_many_classes():
    truth = np.repeat(np.arange(15), np.arange(15))
    scored({"x": np.eye(50)[truth + 30], "y": truth}, "cross_entropy", ["confusion"])
    assert tables()[1][2:] == [[str(n), str(n + 30), str(n)] for n in range(14, 4, -1)]


def test_eval_shows_columns_side_by_side_and_each_output_of_its_own():
    x = np.random.default_rng(0).normal(size=(30, 2))
    data = {"x": x, "y": x[::-1] > 0.3}
    mae, rmse = ({"type": name, "input": "output"} for name in ("mae", "rmse"))
    want = scored(data, "binary_cross_entropy", [mae, "confusion", rmse])
    _, (heading, *columns), decisions = tables()
    assert heading == ["column", "mae", "rmse"]
    np.testing.assert_allclose(
        np.array(columns, float).T, [[0, 1], want["mae_per_column"], want["rmse_per_column"]], 1e-5
    )
    assert np.array(decisions[2:], int)[:, 1:].reshape(2, 2, 2).tolist() == want["confusion"]


@pytest.mark.parametrize(("no_color", "is_styled"), [("", True), ("1", False)])
@pytest.mark.parametrize("path", ["job.yaml", "absent.yaml"])
def test_a_terminal_gets_styles_unless_no_color_is_set(path, no_color, is_styled):
    write_job()
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run(command("summary", path), stdout=theirs, stderr=theirs, env=env, check=False)
    said = os.read(ours, 4096)
    for end in (ours, theirs):
        os.close(end)
    assert (b"\x1b[" in said) == is_styled
