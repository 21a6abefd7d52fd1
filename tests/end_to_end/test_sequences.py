"""Windows over a stream of rows, and what the sequence layers refuse."""

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    evaluate,
    failure,
    lockstep,
    read_hdf5,
    result,
    sets,
    train,
    write_hdf5,
    write_job,
)

TOKENS = np.random.default_rng(0).integers(0, 5, 41).astype("u1")
TRAIN = ["train", "job.yaml", "--out", "run"]


def write_language_job(data):
    write_job(
        data,
        layers=[
            {"type": "embedding", "vocabulary": 5, "units": 4},
            {"type": "lstm", "units": 4},
            {"type": "attention", "heads": 2, "causal": True},
            {"type": "dense", "units": 5},
        ],
    )


def windows(keys, splits=("train", "validation")):
    """Settings that cut x out of the dataset /x, and y one row later."""
    return sets(
        *(
            f"data.{split}.{field}={ {'source': f'{split}.h5:/x', **keys, 'shift': shift} }"
            for split in splits
            for field, shift in (("x", keys.get("shift", 0)), ("y", keys.get("shift", 0) + 1))
        )
    )


def cut(rows, window, stride=None, shift=0):
    starts = range(shift, len(rows) - window + 1, stride or window)
    return np.stack([rows[start : start + window] for start in starts])


@pytest.mark.parametrize(
    ("keys", "cache", "ranks"),
    [
        ({"window": 4}, 1000, None),
        ({"window": 4}, 0, None),
        ({"window": 5, "stride": 2}, 0, 3),  # x alone would have one more
        ({"window": 3, "stride": 7, "shift": 2}, 1000, None),
    ],
    ids=str,
)
def test_windows_train_like_the_same_examples_cut_beforehand(keys, cache, ranks):
    y = cut(TOKENS[1:], **keys)
    write_language_job({"x": cut(TOKENS, **keys)[: len(y)], "y": y})
    train("plain", ranks=ranks)
    write_language_job({"x": TOKENS, "y": TOKENS})
    train("run", *windows(keys), *sets(f"distributed.cache={cache}"), ranks=ranks)
    assert_same_bits(result("run"), result("plain"))


def test_a_plain_source_keeps_the_window_and_a_map_replaces_it():
    rows = np.arange(60.0).reshape(20, 3)
    write_job(
        {"x": rows, "y": rows},
        layers=[{"type": "identity", "name": "seen"}, {"type": "gru", "units": 3}],
        losses=[{"type": "mse", "target": "y"}],
        metrics=[],
    )
    train("run", "--stop-at-step", 0, *windows({"window": 4, "stride": 3}))
    write_hdf5("other.h5", {"rows": -rows[:13], "cut": cut(rows, 4)})
    for source, expected in {
        "other.h5:/rows": cut(-rows[:13], 4, 3),
        "{source: 'other.h5:/rows', window: 4, shift: 2}": cut(-rows[:13], 4, shift=2),
        "{source: 'other.h5:/cut'}": cut(rows, 4),
    }.items():
        lockstep("predict", "run/latest.h5", f"--data=x={source}", "--layer=seen", "--output=y.h5")
        np.testing.assert_array_equal(read_hdf5("y.h5")["seen"], expected)
    both = ["--data=x=other.h5:/rows", "--data=y=other.h5:/rows"]
    assert evaluate("run/latest.h5", *both)["examples"] == 3  # of x's 4, since y is shifted


@pytest.mark.parametrize("cache", [0, 1000])
def test_a_bad_class_is_named_by_its_row_unless_no_window_has_it(cache):
    tokens = TOKENS.copy()
    tokens[[0, 7, 23]] = 9
    write_language_job({"x": tokens, "y": tokens})
    settings = [
        *sets(f"distributed.cache={cache}"),
        *windows({"window": 3, "stride": 7, "shift": 1}),
    ]
    assert "train.h5:/x: row 23 holds the class 9" in failure(*TRAIN, *settings)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("data.train.x.window=42", "41 rows, too few for a window of 42"),
        ("data.train.x.shift=38", "window of 4 from row 38"),
        ("data.train.x.shift=-1", "'shift'"),
        ("data.train.x.stride=0", "'stride'"),
        ("data.train.x.window=null", "need a 'window'"),
        ("layers.2.heads=3", "layer '2': 3 heads do not divide the width 4 of its keys [4, 4]"),
        ("layers.2={type: attention, units: 6, project: false}", "[4, 4] cannot give 6 units"),
        ("layers.2={type: attention, inputs: ['1', x], project: false}", "[4, 4] and keys [4, 1]"),
        ("layers.2={type: recurrent_attention, units: 6, heads: 4}", "4 heads do not divide"),
        ("layers.0={type: reshape, shape: [2, 2, 1]}", "lstm needs an input of [time, features]"),
    ],
)
def test_bad_settings(setting, words):
    write_language_job({"x": TOKENS, "y": TOKENS})
    assert words in failure(*TRAIN, *windows({"window": 4}), *sets(setting))
