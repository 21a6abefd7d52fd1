"""Examples of unequal lengths."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from harness import (
    assert_same_bits,
    failure,
    lockstep,
    package,
    parameters,
    read_hdf5,
    sets,
    train,
    write_job,
)
from sources import HOMES, assert_reads, refusal, save, see

LENGTHS = [3, 0, 7, 1, 5, 2, 6, 4, 0, 7, 2]
SHARDS = [slice(0, 4), slice(4, 11)]
ROWS = [np.random.default_rng(i).normal(size=(n, 2)) for i, n in enumerate(LENGTHS)]
END_TO_END = {"source": "part*.h5:/x", "lengths": "part*.h5:/n"}
FORMS = {
    "lengths": END_TO_END,
    "compressed": END_TO_END | {"source": "part*.h5:/zipped"},
    "variables": END_TO_END | {"source": "part*.h5:/", "variables": ["pt", "eta"]},
    "vlen": {"source": "part*.h5:/lists", "variables": ["pt", "eta"]},
    "records": {"source": "part*.h5:/records"},
    "datasets": {"source": "each.h5:/*", "example_axis": "none"},
}


def padded(rows, length):
    return np.stack([np.pad(r, [(0, length - len(r)), (0, 0)]) for r in rows])


def save_lists(path, name, lists):
    with h5py.File(path, "a") as file:
        dataset = file.create_dataset(name, (len(lists),), h5py.vlen_dtype(lists[0].dtype))
        for i, values in enumerate(lists):
            if len(values):
                dataset[i] = values


@pytest.fixture(autouse=True)
def _files(_in_own_folder):
    for number, shard in enumerate(SHARDS):
        path, flat = f"part{number}.h5", np.concatenate(ROWS[shard])
        save(path, flat)
        save(path, flat, "zipped", compression="gzip", chunks=(4, 1))
        save(path, np.array(LENGTHS[shard], "u1"), "n")
        for column, name in enumerate(["pt", "eta"]):
            save(path, flat[:, column], name)
            save_lists(path, f"lists/{name}", [r[:, column] for r in ROWS[shard]])
        save_lists(path, "records", [r.view([("a", "f8"), ("b", "f8")])[:, 0] for r in ROWS[shard]])
    for number, rows in enumerate(ROWS):
        save("each.h5", rows, f"e{number}")


@pytest.mark.parametrize("home", HOMES)
def test_every_form_arrives_padded(home):
    keys = {"max_length": 8, "rows": "1:", "ignore": "shard_names"}
    forms = {name: (form | keys, padded(ROWS[1:], 8)) for name, form in FORMS.items()}
    forms["column"] = (END_TO_END | keys | {"columns": [1]}, padded(ROWS[1:], 8)[..., 1:])
    assert_reads(forms, *HOMES[home], ranks=3 if home == "memory" else None)


@pytest.mark.parametrize("home", HOMES)
def test_windows_stay_within_an_example(home):
    keys = {"window": 2, "window_axis": 0, "stride": 1, "shift": 1}
    where = [(e, i) for e, n in enumerate(LENGTHS) for i in range(1, n - 1)]
    want = np.stack([ROWS[e][i : i + 2] for e, i in where])
    forms = {name: (form | keys, want) for name, form in FORMS.items()}
    forms["n"] = ("part*.h5:/n", np.array([LENGTHS[e] for e, _ in where]))
    assert_reads(forms, *HOMES[home])


def write_sequence_job():
    """With a mask layer, on data that is padded with NaN."""
    x = np.where(np.arange(7)[:, None] < np.c_[LENGTHS][..., None], padded(ROWS, 7), np.nan)
    write_job(
        {"x": x, "n": np.array(LENGTHS), "y": np.arange(11) % 3},
        layers=[
            {"type": "mask", "inputs": ["x", "n"]},
            {"type": "standardize", "name": "scaled"},
            {"type": "gru", "name": "rnn", "units": 4},
            {"type": "last_time_step"},
            {"type": "dense", "name": "head", "units": 3},
        ],
        train={"bitwise": True, "micro_batch_size": 2},
    )


def make_job_ragged():
    job = yaml.safe_load(Path("job.yaml").read_text())
    fields = {"x": END_TO_END | {"max_length": 7}, "y": "train.h5:/y"}
    job |= {"data": {"train": fields, "validation": fields}, "layers": job["layers"][1:]}
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))


def test_the_mask_is_that_of_a_mask_layer():
    write_sequence_job()
    train("masked")
    make_job_ragged()
    assert "nothing reads" not in train("ragged", "--stop-at-step=3", ranks=3).stderr
    train("ragged", *sets("distributed.cache=0"))
    assert_same_bits(parameters("ragged"), parameters("masked"))

    lockstep("predict", "masked/latest.h5", "--output=want.h5")
    want = read_hdf5("want.h5")["output"]
    lockstep("predict", "ragged/latest.h5", "--output=got.h5", "--data=x=part1.h5:/x", ranks=2)
    np.testing.assert_allclose(read_hdf5("got.h5")["output"], want[4:], rtol=1e-12)


def test_onnx_takes_the_lengths():
    write_sequence_job()
    make_job_ragged()
    train("run", *sets("train.dtype=f32"))
    lockstep("predict", "run/latest.h5", "--output=want.h5")
    lockstep("export", "run/latest.h5", "--output=model.onnx")
    session = package("onnxruntime").InferenceSession("model.onnx")
    got = session.run(None, {"x": padded(ROWS, 7).astype("f4"), "x.lengths": np.array(LENGTHS)})
    np.testing.assert_allclose(got[0], read_hdf5("want.h5")["output"], atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_a_longer_example_is_refused(form):
    message = refusal({"x": FORMS[form] | {"max_length": 6}})
    assert ("each.h5:/e2" if form == "datasets" else "part0.h5") in message
    assert "has 7 rows, but `max_length` is 6" in message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (END_TO_END, "needs a 'max_length'"),
        (END_TO_END | {"window": 2}, "need `window_axis: 0`"),
        ("part0.h5:/lists/pt", "give the source a `max_length`"),
        ({"source": "part0.h5:/n", "max_length": 4}, "too few axes for its `max_length`"),
        (END_TO_END | {"lengths": "part0.h5:/n", "max_length": 7}, "each shard needs its own"),
        (END_TO_END | {"lengths": "part*.h5:/pt", "max_length": 7}, "which is no length"),
        ({"source": "part0.h5:/x", "lengths": "part1.h5:/n", "max_length": 7}, "add up to 26, but"),
    ],
)
def test_mistakes(source, words):
    assert words in refusal({"x": source})


def test_lists_of_variables_must_agree():
    save_lists("part0.h5", "lists/phi", [np.ones(n) for n in (2, 1, 7, 1)])
    source = {"source": "part0.h5:/lists", "variables": ["pt", "phi"], "max_length": 7}
    assert "differ in their lengths" in refusal({"x": source})


def test_other_data_cannot_borrow_lengths_from_another_file():
    save("counts.h5", np.array(LENGTHS[:4]), "n")
    see({"x": {"source": "part0.h5:/x", "lengths": "counts.h5:/n", "max_length": 7}})
    words = ["predict", "run/latest.h5", "--output=new.h5"]
    assert "needs its lengths too" in failure(*words, "--data=x=part1.h5:/x")
    assert "would replace" in failure("predict", "run/latest.h5", "--output=counts.h5")
