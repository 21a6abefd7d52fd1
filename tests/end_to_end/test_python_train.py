"""lockstep.train, in the test's own process."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import harness
import lockstep
from harness import assert_same_bits, examples, failure, logged, result, snapshot, step_of
from python_jobs import Trainer, job_on_arrays, load, train
from safetensors_files import write_safetensors


@pytest.fixture
def job():
    return job_on_arrays()


def test_path_dictionary_and_arrays_give_what_the_command_does(job):
    harness.train("command")
    assert train("job.yaml").directory == Path("runs/job").absolute()
    train(yaml.safe_load(Path("job.yaml").read_text()), "dictionary")
    train(job, "arrays [*]")
    for run in ("runs/job", "dictionary", "arrays [*]"):
        assert_same_bits(result(run), result("command"))


def test_arrays_of_any_layout_and_numpy_numbers(job):
    train(job, "plain")
    x, y = job["data"]["train"].values()
    job["data"]["train"] = {
        "x": {"source": np.asfortranarray(x).astype(">f8")},
        "y": np.repeat(y, 2).astype("u1")[::2],
    }
    job["layers"][0]["units"] = np.int64(6)
    job["train"]["optimizer"]["lr"] = "1e-2"  # as PyYAML reads it
    train(job, "odd")
    assert_same_bits(result("odd"), result("plain"))


def test_settings_may_hold_arrays(job):
    train(job, "whole", settings={"train.epochs": 1})
    train("job.yaml", "mixed", settings={"train.epochs": 1, "data.train.x": examples(29)["x"]})
    assert step_of("mixed/latest.h5") == 4
    assert_same_bits(result("mixed"), result("whole"))


def test_history_and_best(job):
    run = train(job | {"metrics": ["accuracy", "confusion"]}, "run")
    history = run.history
    assert len({len(column) for column in history.values()}) == 1
    for split, key in [("train", "loss"), ("train", "step"), ("validation", "accuracy")]:
        assert history[key][history["split"] == split].tolist() == logged("run", key, split)
    assert history["step"].dtype == np.int64
    assert np.isnan(history["accuracy"][0])
    assert history["confusion"][-1].tolist() == logged("run", "confusion", "validation")[-1]
    assert run.best == Path("run/best.h5").absolute()

    del job["data"]["validation"]
    assert step_of(train(job, "unvalidated").best) == 12
    with pytest.raises(lockstep.InvalidError, match="holds no run"):
        lockstep.Run("absent")


def test_run_on_arrays_continues_also_after_a_move_and_without_its_arrays(job):
    train(job, "whole")
    train(job, "first", stop_at_step=3)
    train(job, "first", stop_at_step=5)
    Path("first").rename("moved")
    shutil.rmtree("moved/arrays")
    train(job, "moved")
    assert_same_bits(result("moved"), result("whole"))
    assert harness.evaluate("moved/latest.h5")["examples"] == 11


@pytest.mark.parametrize("split", ["train", "validation"])
def test_run_does_not_continue_on_other_arrays(job, split):
    train(job, "run", stop_at_step=5)
    Path("run/checkpoints/step-00000006.h5").write_text("damaged")
    before = snapshot("run")
    job["data"][split]["x"][7, 2] += 1e-9
    with pytest.raises(lockstep.InvalidError, match=f"array of data.{split}.x differs"):
        train(job, "run")
    assert snapshot("run") == before


def test_one_changed_value_is_found_where_the_library_only_samples():
    x, y = np.zeros((2**15 + 1, 512), "u1"), np.zeros(2**15 + 1)
    job = {
        "data": {"train": {"x": x, "y": y}},
        "layers": [{"type": "dense", "units": 1}],
        "losses": [{"type": "mse", "target": "y"}],
        "train": {"batch_size": 2, "steps": 2, "optimizer": "sgd", "lint": False},
    }
    train(job, "run", stop_at_step=1)
    x[200, 0] = 1
    with pytest.raises(lockstep.InvalidError, match=r"data\.train\.x differs"):
        train(job, "run")


def test_failed_start_leaves_no_arrays_and_binds_no_data(job):
    with pytest.raises(lockstep.InvalidError):
        train(job | {"layers": []}, "run")
    assert not snapshot("run")
    job["data"]["train"] = examples(29, seed=2)
    assert step_of(train(job, "run").latest) == 12


def test_init_and_resume(job):
    first = train(job, "first", stop_at_step=5)
    train(job, "whole")
    train(job, "fork", resume=first.latest)
    assert_same_bits(harness.parameters("fork"), harness.parameters("whole"))
    write_safetensors("part.safetensors", {"head.bias": np.arange(3.0), "spare": np.arange(3.0)})
    options = {"init": "part.safetensors", "init_partial": True, "init_unused": "spare"}
    with pytest.warns(UserWarning, match="part.safetensors"):
        train(job, "started", stop_at_step=0, **options)
    assert harness.parameters("started")["head.bias"].tolist() == [0, 1, 2]


def test_model_may_be_an_object_that_saves_itself(job):
    trained = load(train(job, "first").latest)
    layers = job.pop("layers")

    class Model:
        def save(self, prefix):
            trained.export(f"{prefix}.safetensors")
            text = json.dumps({"layers": layers, "init": f"{Path(prefix).name}.safetensors"})
            Path(f"{prefix}.yaml").write_text(text)

    job["model"] = Model()
    assert_same_bits(Trainer(job).parameters(), trained.parameters())
    run = train(job, "second", stop_at_step=0)
    assert_same_bits(harness.parameters("second"), trained.parameters())
    assert step_of(train(job, "second").latest) == 12
    assert load(run.best).evaluate()["examples"] == 11


def test_time_limit_raises_after_saving():
    job = job_on_arrays(train=harness.ENDLESS | {"epochs": None, "log_every": 1000})
    with pytest.raises(lockstep.Stopped) as caught:
        train(job, "run", time_limit=1)
    assert f"saved and stopped at step {step_of('run/latest.h5')};" in str(caught.value)


def test_error_has_the_commands_message():
    job = job_on_arrays(layers=[{"type": "dense", "unit": 3}])
    with pytest.raises(lockstep.InvalidError) as caught:
        train("job.yaml")
    assert failure("train", "job.yaml") == f"lockstep: error: {caught.value}"
    cause = str(caught.value).split(": ", 1)[1]
    with pytest.raises(ValueError, match=re.escape(f"job['layers'][0]['unit']: {cause}")):
        train(job)


@pytest.mark.parametrize(
    ("x", "error"),
    [
        (np.full((29, 5), "a"), "'data.train.x' needs real numbers"),
        (np.ones((29, 5), complex), "not complex128"),
        (np.ma.masked_less(examples(29)["x"], 0), "has masked values"),
        (list(examples(29)["x"]), "is a list of arrays"),
        (np.ones((28, 5)), "28"),
        ({1, 2}, r"job\['data'\]\['train'\]\['x'\] cannot be a set"),
    ],
)
def test_bad_array_is_refused(job, x, error):
    job["data"]["train"]["x"] = x
    with pytest.raises(lockstep.InvalidError, match=error):
        train(job)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"ranks": 0}, "`ranks` must be"),
        ({"ranks": 2, "comm": object()}, "exclude each other"),
        ({"comm": 0}, "must be an mpi4py communicator"),
        ({"out": ""}, "needs a directory"),
        ({"out": "a\0b"}, "null character"),
        ({"time_limit": 0}, "must be a positive"),
        ({"device": "tpu"}, "tpu"),
    ],
)
def test_bad_option_is_refused(job, options, error):
    with pytest.raises(lockstep.InvalidError, match=error):
        train("job.yaml", **options)


def test_progress_is_printed_unless_quiet_but_not_for_every_step(capsys):
    job = job_on_arrays(train={"epochs": 100, "validate_every": 400})
    train(job, "quiet")
    assert capsys.readouterr() == ("", "")
    train(job, "loud", quiet=False)
    said = capsys.readouterr().err
    assert "lockstep: training 57 parameters" in said
    assert "step 400/400  epoch 100" in said
    assert f"validation  loss {logged('loud', 'loss', 'validation')[-1]:.4g}" in said
    assert said.count("\n") < 10


def test_the_manuals_code():
    page = (harness.ROOT / "docs/python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    names = {}
    exec("".join(block for block in blocks if "mpi4py" not in block), names)
    assert names["scores"]["accuracy"] > 0.9
    assert names["logits"].shape == (10, 3)
    assert Path("predictions.csv").read_text().count("\n") == 201
