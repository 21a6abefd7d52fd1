"""Bad input ends every rank with status 2 and one message that names the cause."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from harness import examples, failure, sets, write_hdf5, write_job

TRAIN = ["train", "job.yaml", "--out", "run"]

# A setting, and what the message must say about it.
BAD_SETTINGS = {
    "trian.epochs=1": ["unknown key 'trian'", "'train'"],
    "train.optimizer.rl=1": ["unknown key 'rl'"],
    "layers.0.unit=4": ["unknown key 'unit'", "'units'"],
    "layers.0.type=dence": ["'dence'", "'dense'"],
    "layers.0.activation=rleu": ["'rleu'", "'relu'"],
    "layers.0.input=image": ["'image'"],
    "layers.1.name=hidden": ["'hidden'", "already"],
    "layers.1.name=output": ["'output'"],
    "layers.2.units=1": ["'2'", "0 to 1"],
    "layers=[]": ["'layers'", "empty"],
    "losses.0.target=label": ["'label'"],
    "metrics=[acuracy]": ["'acuracy'", "'accuracy'"],
    "checkpoint.best=f1": ["no metric 'f1'"],
    "train.batch_size=null": ["'batch_size'"],
    "train.epochs=null": ["'epochs' or 'steps'"],
    # Types and ranges
    "train.batch_size=many": ["'batch_size'", "'many'"],
    "train.batch_size=2.5": ["'batch_size'", "2.5"],
    "train.batch_size=[8]": ["'batch_size'", "list"],
    "train.batch_size=0": ["'batch_size'", "at least 1"],
    "train.shuffle=maybe": ["'shuffle'", "'maybe'"],
    "train.dtype=f8": ["'dtype'", "f32"],
    "train.optimizer.lr=-1": ["'lr'", "at least 0"],
    "train.optimizer.lr=.nan": ["'lr'"],
    "train.optimizer.betas=[0.9, 1]": ["'betas'", "below 1"],
    "train.optimizer={type: adam": ["--set train.optimizer", "not valid YAML"],
    "layers.0={type: dropout, rate: 1.5}": ["'rate'", "at most 1"],
    "layers.0.init={type: uniform, low: 1, high: 0}": ["'low'", "'high'"],
    # Shapes
    "layers.0={type: conv2d, channels: 2, kernel: 3}": ["layer '0'", "[5]"],
    "layers.0={type: reshape, shape: [2, -1]}": ["layer '0'", "[5]"],
    "layers.1.activation=softmax": ["logits", "softmax"],
    "losses.0={type: mse, target: x}": ["[5]", "[3]"],
    "data.validation.x=odd.h5:/wide": ["odd.h5:/wide", "[6]", "[5]"],
    # Data
    "data.train.x=absent.h5:/x": ["absent.h5", "No such file"],
    "data.train.x=train.h5:/images": ["train.h5", "no dataset /images", "/x, /y"],
    "data.train.x=train.h5": ["FILE:/dataset"],
    "data.train.x=job.yaml:/x": ["job.yaml", "HDF5"],
    "data.train.x=.:/x": ["directory"],
    "data.train.x=odd.h5:/strings": ["odd.h5:/strings", "holds strings"],
    "data.train.x=odd.h5:/empty": ["odd.h5:/empty", "no examples"],
    "data.train.x=odd.h5:/scalar": ["odd.h5:/scalar", "no examples"],
    "data.train.y=validation.h5:/y": ["'y' has 11", "'x' has 29"],
    "data.validation.y=null": ["'y'"],
}

# An edit of the job file, and what the message must say. It must also give the edit's line.
BAD_EDITS = [
    ("batch_size:", "batchsize:", "'batch_size'"),
    ("units: 3", "units: three", "'three'"),
    ("  epochs: 3", "  batch_size: 3", "appears twice"),
    ("  epochs: 3", "\tepochs: 3", "not valid YAML"),
    ("train.h5:/y", "train.h5:/z", "no dataset /z"),
]


@pytest.fixture(autouse=True)
def _job():
    write_job()
    odd = {"wide": np.ones((11, 6)), "strings": [b"a"] * 29, "empty": np.ones((0, 5)), "scalar": 1}
    write_hdf5("odd.h5", odd)


def assert_refused(words, causes, ranks=None):
    message = failure(*words, ranks=ranks)
    for cause in causes:
        assert cause in message
    assert not Path("run").exists()


@pytest.mark.parametrize("setting", BAD_SETTINGS)
def test_setting(setting):
    assert_refused(TRAIN + sets(setting), BAD_SETTINGS[setting])


@pytest.mark.parametrize(
    "setting", ["layers.2.units=1", "layers.0.unit=4", "data.train.x=train.h5:/images"]
)
def test_setting_on_three_ranks(setting):
    assert_refused(TRAIN + sets(setting), BAD_SETTINGS[setting], ranks=3)


@pytest.mark.parametrize(("old", "new", "cause"), BAD_EDITS)
def test_job_file(old, new, cause):
    text = Path("job.yaml").read_text()
    line = 1 + text[: text.index(old)].count("\n")
    Path("job.yaml").write_text(text.replace(old, new))
    assert_refused(TRAIN, [f"job.yaml:{line}:", cause])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (gzip.compress, "gzip"),
        (lambda content: content[:-100], "truncated"),
        (lambda _: b"", "empty"),
        (lambda _: b"CDF\x01" + bytes(100), "netCDF-3"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_data_file_that_is_something_else(spoil, cause):
    Path("train.h5").write_bytes(spoil(Path("train.h5").read_bytes()))
    assert_refused(TRAIN, ["/train.h5", cause])


def spoil_class(path, count, row, value):
    data = examples(count)
    write_hdf5(path, data | {"y": np.where(np.arange(count) == row, value, data["y"])})


@pytest.mark.parametrize("cache", [0, "null"])
@pytest.mark.parametrize("value", [3, -1, 2**32, 1.5, np.nan])
def test_class_out_of_range(value, cache):
    spoil_class("train.h5", 29, 17, value)
    assert "train.h5:/y: row 17 " in failure(*TRAIN, *sets(f"distributed.cache={cache}"))


@pytest.mark.parametrize(("path", "count"), [("train.h5", 29), ("validation.h5", 11)])
def test_class_that_only_the_last_rank_reads(path, count):
    spoil_class(path, count, 7, 3)
    message = failure(*TRAIN, *sets("distributed.cache=0", "train.shuffle=false"), ranks=3)
    assert f"{path}:/y: row 7 " in message
    assert "on rank 2" in message


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "absent.yaml"], "absent.yaml: No such file"),
        (["train", "job.yaml", "--out", "train.h5/run"], "train.h5"),  # not even root can
        (["train", "job.yaml", "--epochs", 3], "--epochs"),
    ],
)
def test_arguments_alone_and_under_mpirun(words, cause, ranks):
    assert_refused(words, [cause], ranks)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "command"),
        (["fit"], "'fit'"),
        (["train"], "JOB"),
        (["train", "train.h5"], "a job is YAML"),
        (["train", "job.yaml", "--out"], "--out needs a value"),
        ([*TRAIN, "--json"], "--json"),
        ([*TRAIN, "--threads", 0], "--threads"),
        ([*TRAIN, "--stop-at-step", "soon"], "'soon'"),
        ([*TRAIN, "--set", "train.epochs"], "KEY=VALUE"),
        ([*TRAIN, "--init-partial"], "needs --init"),
        ([*TRAIN, "--init", "absent.h5"], "absent.h5"),
        ([*TRAIN, "--resume", "train.h5"], "not a Lockstep checkpoint"),
        ([*TRAIN, "--init", "train.h5", "--resume", "train.h5"], "exclude each other"),
        (["predict", "model.h5"], "--output"),
        (["import", "jpeg", "a", "--to", "b.h5:/c"], "'jpeg'"),
        (["import", "idx", "absent.gz", "--to", "b.h5:/c"], "absent.gz"),
    ],
)
def test_arguments(words, cause):
    assert_refused(words, [cause])
