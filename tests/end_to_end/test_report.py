"""What `report` puts into its page."""

import re
from pathlib import Path

import numpy as np
import pytest

from harness import (
    ENDLESS,
    evaluate,
    examples,
    failure,
    lockstep,
    logged,
    sets,
    snapshot,
    step_of,
    train,
    training,
    write_job,
)
from reports import HOSTILE, report, train_with_hostile_names, write_job_of_four_logits, write_log

ARRAYS = ["confusion", "roc_auc", "roc_curve"]


def test_curves_are_the_logs_and_the_runs_stay_untouched():
    write_job()
    train("a")
    train("b", "--stop-at-step", 5)
    before = snapshot("a")
    runs = report("a", "b")
    assert snapshot("a") == before
    assert [run["summary"]["finished"] for run in runs] == [True, False]
    for run in runs:
        for split, keys in {"train": ["step", "loss", "lr"], "validation": ["accuracy"]}.items():
            for key in keys:
                want = logged(run["directory"], key, split)
                assert run[split][key]["mean"] == pytest.approx(want, rel=1e-6)
    assert not re.search(r"://|\bsrc=|href=|url\(|@import", Path("page.html").read_text())


@pytest.mark.parametrize("ranks", [None, 3])
def test_metrics_that_the_job_lacks_come_from_its_best_checkpoint(ranks):
    data = examples(29) | {"real": np.arange(29) % 4 > 0}
    loss = {"type": "cross_entropy", "target": "y", "mask": "real"}
    losses = [{"type": "mse", "input": "hidden", "target": 0}, loss]
    operands = {"input": "head", "target": "y", "mask": "real"}
    metrics = [{"type": name} | operands for name in ["accuracy", *ARRAYS]]
    stopping = {"early_stopping": {"metric": "accuracy", "patience": 1}, "validate_every": 1}
    write_job(data, losses=losses, metrics=metrics, train=stopping)
    train("listed")
    train("run", *sets(*["metrics.1=null"] * 3))
    (run,) = report("run", ranks=ranks)
    assert run["evaluated_step"] == run["scored_step"] == step_of("run/best.h5")
    assert run["evaluated_step"] < step_of("run/latest.h5")
    want = evaluate("listed/best.h5")
    for name in ARRAYS:
        np.testing.assert_allclose(run["evaluated"][name], want[name], atol=1e-12)


@pytest.mark.parametrize(
    ("logs", "lacks"),
    [
        ("confusion", {"roc_auc", "roc_auc_per_class", "roc_curve"}),
        ("roc_curve", {"confusion"}),
        ("roc_auc", {"confusion", "roc_curve"}),
    ],
)
def test_only_what_the_log_lacks_is_evaluated(logs, lacks):
    write_job(metrics=[{"type": logs, "name": "mine"}])
    train("run")
    (run,) = report("run")
    assert set(run["evaluated"]) - {"loss", "examples"} == lacks


def test_an_evaluated_matrix_has_the_jobs_threshold():
    write_job_of_four_logits(["roc_auc", {"type": "f1", "threshold": 1}])
    train("run", "--stop-at-step", 0)
    assert report("run")[0]["evaluated"]["confusion"] == [[2, 0], [1, 1]]


@pytest.mark.parametrize("classifies", [False, True])
def test_an_autoencoder_is_no_classifier(classifies):
    code = {"type": "dense", "name": "code", "units": 3, "input": "x"}
    layers = [code, {"type": "dense", "units": 5}]
    losses = [
        {"type": "binary_cross_entropy", "target": "x"},
        {"type": "cross_entropy", "input": "code", "target": "y"},
    ]
    data = {"x": np.linspace(0, 1, 40).reshape(8, 5), "y": np.arange(8) % 3}
    write_job(data, layers=layers, losses=losses[: 1 + classifies], metrics=[])
    train("run")
    (run,) = report("run")
    assert run["gaps"] == []
    assert np.shape((run["evaluated"] or {}).get("confusion")) == ((3, 3) if classifies else ())


def test_a_wrong_folder_is_refused_before_any_evaluation():
    write_job()
    train("runs/a")
    assert "evaluating" in lockstep("report", "runs/a", "--output", "page.html").stderr
    for wrong, hint in {
        "absent": "cannot open",
        "runs/a/checkpoints": "not a run directory",
        "runs/a/best.h5": "did you mean runs/a?",
    }.items():
        said = lockstep("report", "runs/a", wrong, "--output", "page.html", status=2).stderr
        assert hint in said
        assert "evaluating" not in said


def test_a_log_that_has_them_needs_no_data_and_one_that_has_not_says_how():
    write_job(metrics=ARRAYS)
    train("listed")
    train("plain", *sets("metrics=[]"))
    want = evaluate("listed/best.h5")
    Path("validation.h5").unlink()
    listed, plain = report("listed", "plain", ranks=2)
    assert (listed["gaps"], listed["scores"]["roc_curve"]) == ([], want["roc_curve"])
    assert listed["scores"]["roc_auc_per_class"] == want["roc_auc_per_class"]
    assert plain["evaluated"] is None
    assert "`confusion` and `roc_curve`" in plain["gaps"][0]


@pytest.mark.parametrize(
    ("setting", "gap"),
    [
        ("data.validation=null", "no validation set"),
        ("layers.1.units=2000", "2000 classes"),
    ],
)
def test_the_page_says_why_it_has_no_confusion_matrix(setting, gap):
    write_job()
    train("run", *sets(setting))
    assert gap in report("run")[0]["gaps"][0]


def test_a_long_evaluation_is_left_to_more_ranks():
    write_job({"x": np.zeros(10**6, "u1")}, train={"batch_size": 1}, metrics=[])
    fields = "{x: {source: 'train.h5:/x', window: 512, stride: 1}, y: {source: 'train.h5:/x'}}"
    layers = "[{type: conv1d, channels: 128, kernel: 1, repeat: 2}, global_pool]"
    changes = sets(f"data={{train: {fields}, validation: {fields}}}", f"layers={layers}")
    train("run", "--stop-at-step", 0, *changes, *sets("train.lint=false"))  # y lies in the window
    assert (
        "17 TFLOP. Launch `lockstep report` on 2 ranks" in report("run", device="cpu")[0]["gaps"][0]
    )


def test_very_many_scores_are_counted_in_bins():
    y = np.arange(4400) % 1000
    x = (np.eye(1000, dtype="u1") * 9)[np.where(np.arange(4400) < 1000, (y + 1) % 1000, y)]
    write_job({"x": x, "y": y}, layers=["identity"], train={"batch_size": 1100}, metrics=[])
    train("run", "--stop-at-step", 0)
    got = report("run")[0]["evaluated"]
    assert np.trace(got["confusion"]) == 3400
    want = [1 - (1 / rows + 1 / (4400 - rows)) / 2 for rows in np.bincount(y)]
    np.testing.assert_allclose(got["roc_auc_per_class"], want, rtol=1e-12)


def test_a_loss_against_a_number_lacks_nothing():
    write_job(losses=[{"type": "mse", "target": 0}], metrics=["mae"])
    train("run")
    (run,) = report("run")
    assert (run["gaps"], run["evaluated"], run["heads"]) == ([], None, [])
    assert len(run["scores"]["mae_per_column"]) == 3


def test_classes_have_the_names_that_the_import_found():
    Path("a.csv").write_text("size,mood,kind\n" + "1.5,sad,pear\n2.5,glad,apple\n" * 4)
    lockstep("import", "csv", "a.csv", "--to", "a.h5:/a")
    write_job()
    x, y = (f"{{source: 'a.h5:/a', columns: [{name}]}}" for name in ("size", "kind"))
    train("run", *sets(f"data={{train: {{x: {x}, y: {y}}}, validation: 0.5}}"))
    assert report("run")[0]["classes"] == ["apple", "pear"]


def test_a_run_that_is_going_on():
    write_job(train=ENDLESS)
    with training("run"):
        (run,) = report("run")
    assert "no checkpoint yet" in run["gaps"][0]
    assert run["train"]["loss"]["first"] == logged("run", "loss")[0]


def test_a_long_log_is_thinned_but_keeps_its_spikes_and_flaws():
    losses = 1 / np.arange(1, 50001)
    losses[[20000, 30000]] = 77, np.nan
    lines = ({"step": 2 * i, "loss": x, "data_seconds": 0.25} for i, x in enumerate(losses))
    write_log("run", lines)
    series = report("run")[0]["train"]
    cells = np.array_split(losses, range(64, 50000, 64))
    for key, join in {"mean": np.nanmean, "low": np.nanmin, "high": np.nanmax}.items():
        assert series["loss"][key] == pytest.approx(list(map(join, cells)), rel=1e-6)
    assert series["loss"]["non_finite"] == [np.isnan(cell).sum() for cell in cells]
    assert series["data_seconds"]["integral"] == 0.25 * series["step"]["last"]


def test_damage_costs_only_what_is_damaged():
    write_job(metrics=["confusion"])
    train("run")
    want = logged("run", "loss")
    log = Path("run/metrics.jsonl")
    torn = ['{"step": 3, "a": [[1', '{"step": 3, "a', '{"step": 3, "\\', "\0\0", '{"loss": 1}']
    text = "\n".join([*torn, "", log.read_text()]) + '{"split": "train", "step": 13, "loss": 0.1'
    log.write_text(text.replace("\n", "\r\n"))
    Path("run/latest.h5").write_bytes(b"\x89HDF")
    (run,) = report("run")
    assert run["train"]["loss"]["mean"] == pytest.approx(want, rel=1e-6)
    assert run["damaged_lines"] == len(torn)
    assert "latest.h5" in run["gaps"][0]
    assert np.sum(run["scores"]["confusion"]) == 11


@pytest.mark.parametrize("array", ["[]", "[[1], [2, 3]]", "[[[[1]]]]", "[1, [2]]", "[[1], 2]"])
def test_an_array_that_is_no_table_counts_as_damage(array):
    write_log("run", [])
    Path("run/metrics.jsonl").write_text(f'{{"split": "validation", "step": 1, "a": {array}}}\n')
    (run,) = report("run")
    assert (run["scores"], run["damaged_lines"]) == (None, 1)


def test_a_directory_stands_for_the_runs_in_it():
    for run in ("runs/b", "runs/sweep/a", "runs/.hidden", "runs/b/inner", "other"):
        write_log(run, [{"step": 1, "loss": 1}])
    Path("runs/notes.txt").touch()
    found = [run["directory"] for run in report("other", "runs/", ranks=2)]
    assert found == ["other", "runs/b", "runs/sweep/a"]


def test_the_page_holds_no_absolute_path(tmp_path, monkeypatch):
    for place in ("secret one", "secret two", "here"):
        (tmp_path / place).mkdir()
        monkeypatch.chdir(tmp_path / place)
        write_job(
            losses=[
                {"type": "cross_entropy", "target": "y"},
                {"type": "mse", "target": "hidden", "input": "hidden"},
            ]
        )
        start = ["--init", tmp_path / "secret one/run/best.h5"] if place != "secret one" else []
        train("run", *start, *sets(f"distributed.scratch={tmp_path}/secret scratch/disk"))
    (tmp_path / "secret one/validation.h5").unlink()
    write_log("broken", [])
    Path("broken/latest.h5").write_text("damaged")
    directories = [
        tmp_path / name for name in ("secret one/run", "secret two/run", "here/run", "here/broken")
    ]
    said = lockstep("report", *directories, "--output", "page.html").stderr
    assert re.search(r"warning: .*lacks the predictions.*secret one/validation\.h5", said)
    runs = report(*directories)
    assert [len(run["gaps"]) for run in runs] == [2, 0, 0, 1]
    assert not re.search(f"secret|{tmp_path.parent.name}", Path("page.html").read_text())
    assert [run["directory"] for run in runs] == ["…/run", "…2/run", "run", "broken"]
    sources = [run["summary"]["keys"]["data.train.x"] for run in runs[:3]]
    assert sources == ["…/train.h5:/x", "…2/train.h5:/x", "train.h5:/x"]


def test_a_long_list_in_a_job_is_cut_but_still_differs():
    write_job(layers=[{"type": "dense", "units": 200}], metrics=[], train={"steps": 1})
    for last in (1, 2):
        train(
            f"runs/{last}",
            *sets(f"losses.0.class_weights={[1] * 199 + [last]}", "data.validation=null"),
        )
    a, b = (run["summary"]["keys"]["losses.0.class_weights"] for run in report("runs"))
    assert a[:-1] == b[:-1] == ["1"] * 63
    assert a[-1].startswith("… 137 more")
    assert a[-1] != b[-1]


def test_names_stay_text():
    train_with_hostile_names()
    (run,) = report(HOSTILE)
    assert run["directory"] == HOSTILE
    assert run["classes"][0] == HOSTILE + "class"
    assert run["summary"]["layers"][0]["name"] == HOSTILE + "layer"
    assert HOSTILE + "</script>" in run["validation"]
    assert np.sum(run["evaluated"]["confusion"]) == 11
    page = Path("page.html").read_text()
    assert (page.count("<script"), page.count("</script"), page.count("<img")) == (2, 2, 0)


@pytest.mark.parametrize(
    ("folder", "output", "message"),
    [
        ("absent", "page.html", "absent is not a run directory"),
        ("other", "page.html", "not the log of a run"),
        ("run", "run/metrics.jsonl", "must end in .html"),
        ("run", "absent/page.html", "absent/page.html"),
    ],
)
def test_bad_input_leaves_all_as_it_was(folder, output, message):
    write_log("run", [{"step": 1, "loss": 1}])
    write_log("other", [{"text": "no step"}])
    Path("page.html").write_text("an earlier report")
    before = snapshot(".")
    assert message in failure("report", "run", folder, "--output", output, ranks=2)
    assert snapshot(".") == before
