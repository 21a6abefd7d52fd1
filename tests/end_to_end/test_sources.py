"""The keys of a source, how fields line up, and validation as a fraction."""

import os
from pathlib import Path

import numpy as np
import pytest

from harness import evaluate, failure, lockstep, read_hdf5, sets, train, write_job
from sources import HOMES, assert_reads, save, see, write_viewer

X = np.random.default_rng(0).integers(0, 100, (37, 6))
FIRST_SEED, END_SEED = map(int, os.environ.get("LOCKSTEP_TEST_SEEDS", "0:24").split(":"))


def shards(stem, *parts, **options):
    for i, part in enumerate(parts):
        save(f"{stem}{i}.h5", part, **options)
    return f"{stem}?.h5:/x"


def windows(rows, window, stride, count=None, axis=0):
    starts = range(0, rows.shape[axis] - window + 1, stride)[:count]
    return [rows.take(range(start, start + window), axis) for start in starts]


@pytest.mark.parametrize("home", HOMES)
def test_keys(home):
    plain = save("plain.h5", X)
    unlike = [X[:5].astype("f2"), X[:0], X[5:9].astype("u1"), X[9:] + 2**30]
    for i, row in enumerate(X):
        save(f"one/{'Za'[i > 20]}{i:02}.h5", row)
        save("groups.h5", row[0], f"{i:02}/label")
    longer = np.r_[X[:3], X, X[:2]]
    cube = X.reshape(37, 2, 3)
    forms = {
        "shards": (shards("s", *unlike), np.concatenate([part.astype("f8") for part in unlike])),
        "list": ([save("b.h5", X[:9, :1]), save("a.h5", X[9:, 0])], X[:, :1]),
        "rows": (
            {
                "source": shards("r", longer[:2], longer[2:20], longer[20:], compression="lzf"),
                "rows": "3:-2",
            },
            X,
        ),
        "columns": ({"source": plain, "columns": [4, 0, -1, 4]}, X[:, [4, 0, -1, 4]]),
        "range": ({"source": plain, "columns": "1:-1"}, X[:, 1:-1]),
        "middle axis": (
            {"source": save("turned.h5", cube.transpose(1, 0, 2)), "example_axis": 1, "columns": 2},
            cube[..., 2:],
        ),
        "files": ({"source": "one/*.h5:/x", "example_axis": "none"}, X),
        "groups": ({"source": "groups.h5:/*/label", "example_axis": "none"}, X[:, 0]),
        "below zero": ({"source": save("u1.h5", X.astype("u1")), "subtract": 1}, X - 1),
        "below a byte": ({"source": save("i1.h5", (-29 - X).astype("i1")), "subtract": 1}, -30 - X),
        "half": ({"source": plain, "subtract": 0.5}, X - 0.5),
    }
    assert_reads(forms, *HOMES[home])


def random_source(rng):
    """Random shards and keys, and the examples that they should give."""
    shape = [rng.integers(1, 7) for _ in range(rng.integers(1, 4))]
    keys = {"example_axis": int(rng.integers(len(shape) + 1))}
    parts = [rng.integers(0, 99, (rng.integers(6, 12), *shape)) for _ in range(rng.integers(1, 4))]
    for i, part in enumerate(parts):
        stored = np.moveaxis(part, 0, keys["example_axis"]).astype(
            rng.choice(["u1", ">i4", "f2", "f8"])
        )
        chunks = {"chunks": tuple(rng.integers(1, np.array(stored.shape) + 1))}
        save(f"{i}.h5", stored, **rng.choice([{}, chunks, chunks | {"compression": "gzip"}]))
    if rng.integers(2):
        first, last = rng.integers(2), rng.integers(1, 3)
        keys["rows"] = f"{first}:{-last}"
        parts[0] = parts[0][first:]
        parts[-1] = parts[-1][:-last]
    if choice := rng.integers(3):
        picks = rng.integers(shape[-1], size=3).tolist()
        keys["columns"] = picks if choice == 1 else f"{min(picks)}:{max(picks) + 1}"
        picks = picks if choice == 1 else range(min(picks), max(picks) + 1)
        parts = [part.take(picks, -1) for part in parts]
    if choice := rng.integers(3):
        axis = int(rng.integers(len(shape))) if choice == 1 else 0
        tracks = np.concatenate(parts) if choice == 1 else parts
        window, stride = (
            int(rng.integers(1, 1 + min(3, tracks[0].shape[axis]))),
            int(rng.integers(1, 4)),
        )
        keys |= {"window": window, "stride": stride} | (
            {"window_axis": axis} if choice == 1 else {}
        )
        parts = [windows(track, window, stride, axis=axis) for track in tracks]
    return {"source": "?.h5:/x", **keys}, np.concatenate(parts)


@pytest.mark.repeat
@pytest.mark.parametrize("seed", range(FIRST_SEED, END_SEED))
def test_random_source(seed):
    assert_reads({"x": random_source(np.random.default_rng(seed))}, *[*HOMES.values()][seed % 3])


def test_windows_of_shards_stay_in_step():
    parts = [X[:8], X[8:10], X[10:]]  # alone, x would have one more window in the first
    source = {"source": shards("s", *parts), "window": 4}
    counts = [1, 0, 6]
    x, y = (
        [w for part, n in zip(parts, counts, strict=True) for w in windows(part[shift:], 4, 4, n)]
        for shift in (0, 1)
    )
    forms = {
        "x": (source, np.stack(x)),
        "y": (source | {"shift": 1}, np.stack(y)),
        "of its file": (save("a.h5", np.arange(3)), np.repeat(np.arange(3), counts)),
        "of its window": (save("b.h5", np.arange(7)), np.arange(7)),
    }
    assert_reads(forms)
    lockstep("predict", "run/latest.h5", "--output=one.h5")  # which needs only the last field
    assert len(read_hdf5("one.h5")["output"]) == evaluate("run/latest.h5")["examples"] == 7


def trajectories(lengths):
    runs = [1000 * run + np.arange(length)[:, None] for run, length in enumerate(lengths)]
    source = {"source": shards("run", *runs), "example_axis": "none", "window": 3, "window_axis": 0}
    return runs, source | {"stride": 2}


def test_trajectories_of_unequal_length():
    runs, source = trajectories([7, 2, 10, 0, 4])
    x = np.stack([w for run in runs for w in windows(run[:-1], 3, 2)])
    forms = {
        "x": (source, x),
        "y": (source | {"shift": 3, "window": 1}, x[:, -1:] + 1),
        "run": (save("a.h5", np.arange(5)), x[:, 0, 0] // 1000),
    }
    assert_reads(forms, *HOMES["file"], ranks=2)


def hold_out(fields, fraction, *settings):
    """The first values of the validation examples, and the mean of the training examples."""
    seen = see(fields, *settings, validation=fraction)
    layers = "layers=[{type: standardize, name: s}, flatten, {type: dense, units: 1}]"
    train("measured", "--stop-at-step=0", *sets(layers, *settings))
    return seen, read_hdf5("measured/latest.h5")["parameters/s.mean"].item()


@pytest.mark.parametrize(("fraction", "count"), [(0.25, 10), (0.8, 32), (0.001, 1)])
def test_a_fraction_is_held_out_at_random(fraction, count):
    values = 2.0 ** np.arange(-3, 40)[:, None]  # a sum of these tells its terms
    fields = {"x": {"source": save("a.h5", values), "rows": "3:"}}
    seen, mean = hold_out(fields, fraction)
    assert len(seen["x"]) == count
    assert (np.diff(seen["index"]) > 0).all()
    np.testing.assert_array_equal(seen["x"], values[seen["index"]])
    assert round(mean * (40 - count) + seen["x"].sum()) == 2**40 - 1
    assert (
        see(fields, "train.seed=1", validation=fraction)["index"].tolist() != seen["index"].tolist()
    )


def test_whole_trajectories_are_held_out():
    runs, source = trajectories([7, 5, 10, 3, 4, 9])
    seen, mean = hold_out({"x": source}, 0.34)
    held = np.unique(seen["x"] // 1000)
    assert len(held) == 2
    held_out, rest = (
        [w for i, run in enumerate(runs) if (i in held) == side for w in windows(run, 3, 2)]
        for side in (True, False)
    )
    np.testing.assert_array_equal(seen["x"], held_out)
    assert mean == pytest.approx(np.mean(rest), rel=1e-12)


def test_a_final_stretch_shares_no_row_with_training():
    rows = np.arange(50.0)[:, None]
    x = {"source": save("a.h5", rows), "window": 5, "stride": 2}
    seen, mean = hold_out({"x": x, "y": x | {"shift": 2}}, 0.25)
    np.testing.assert_array_equal(seen["x"], windows(rows[32:48], 5, 2))
    assert mean == pytest.approx(np.mean(windows(rows[:30], 5, 2)), rel=1e-12)  # y ends at row 30


def test_a_plain_source_on_the_command_line_keeps_all_keys_but_rows():
    see({"x": {"source": save("a.h5", X), "rows": ":5", "columns": [1], "subtract": 2}})
    lockstep("predict", "run/latest.h5", "--data=x=a.h5:/x", "--layer=seen x", "--output=out.h5")
    np.testing.assert_array_equal(read_hdf5("out.h5")["seen x"], X[:, [1]] - 2)


def test_wildcards_in_a_folder_that_looks_like_one(monkeypatch):
    Path("run [1]*").mkdir()
    monkeypatch.chdir("run [1]*")
    assert_reads({"x": (shards("s", X[:9], X[9:]), X)})
    assert "would replace" in failure("predict", "run/latest.h5", "--output=s1.h5")


REFUSALS = [
    ({"rows": "0:38"}, "has 37 rows, so '0:38' is out of range"),
    ({"rows": "5:5"}, "is empty"),
    ({"rows": "::2"}, "START:STOP"),
    ({"rows": 5}, "START:STOP"),
    ({"columns": [0, -7]}, "has 6 columns, so -7 is out of range"),
    ({"columns": ["pt"]}, "no names for its columns"),
    ({"example_axis": 2}, "no axis 2"),
    ({"window": 2, "window_axis": 1}, "no axis 1 for windows"),
    ({"window": 2, "example_axis": "none"}, "add window_axis: 0"),
    ({"source": ["a.h5:/x", "narrow.h5:/x"]}, "narrow.h5:/x has examples of shape [2], but"),
    ({"source": "t?.h5:/x"}, "must agree shard by shard"),
    ({"source": "a.h5:/*/x"}, "no dataset /*/x"),
    ({"window": 4}, "field 'y' has 37 rows, but field 'x' has 9 windows"),
]


@pytest.mark.parametrize(("keys", "cause"), REFUSALS, ids=str)
def test_refusal(keys, cause):
    save("narrow.h5", X[:, :2])
    shards("t", X[:8], X[8:])
    write_viewer({"x": {"source": save("a.h5", X), **keys}, "y": shards("s", X[:9], X[9:])})
    assert cause in failure("train", "job.yaml")


def test_a_bad_class_is_named_by_its_shard():
    write_job()
    labels = shards("y", np.zeros(20), np.array([0, 1, 2, 3, 0, 0, 0, 0, 0, 0, 0]))
    message = failure(
        "train", "job.yaml", *sets(f"data.train.y={{source: '{labels}', rows: '2:'}}")
    )
    assert "y1.h5:/x: row 3 holds the class 3" in message
    assert "raise the model's `units`" in message
    assert "subtract: 1" in message


def test_a_run_continues_only_on_the_same_examples():
    write_job()
    source = "data.train.x={source: 'train.h5:/x', columns: [0, 1], subtract: 1}"
    usual = sets(source, "data.validation=0.3")
    train("run", "--stop-at-step=1", *usual)
    for setting in [
        "data.train.x.columns=[1, 0]",
        "data.train.x.subtract=2",
        "data.validation=0.31",
    ]:
        key = setting.split("=")[0].split(".")[-1]
        assert f"{key}' differs" in failure(
            "train", "job.yaml", "--out=run", *usual, *sets(setting)
        )
