"""What the command says, and how --set changes a job."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import (
    BINARY,
    DEVICE,
    examples,
    failure,
    lockstep,
    logged,
    parameters,
    sets,
    train,
    write_job,
)

COMMANDS = {
    "train": ["--out", "--init", "--init-partial", "--resume", "--set", "--stop-at-step"],
    "eval": ["--data", "--json"],
    "predict": ["--output", "--data", "--layer"],
    "import": ["--to"],
}


@pytest.fixture(autouse=True)
def _job():
    write_job()


@pytest.mark.parametrize("ranks", [None, 2])
def test_help_lists_each_command_once(ranks):
    listed = re.findall(r"^  (\w+)", lockstep("--help", ranks=ranks).stdout, re.MULTILINE)
    assert [listed.count(command) for command in COMMANDS] == [1] * len(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_a_commands_flags(command):
    listed = re.findall(r"^  (--\S+)", lockstep(command, "--help").stdout, re.MULTILINE)
    assert {*COMMANDS[command], "--device", "--threads", "--quiet", "--help"} <= set(listed)


@pytest.mark.parametrize("ranks", [None, 3])
def test_progress_suits_a_log_file_and_results_stay_apart(ranks):
    done = train("run", ranks=ranks)
    progress = r"^step 12/12  epoch 3  loss [\d.]+  \d+ examples/s  0s left$"
    assert len(re.findall(progress, done.stderr, re.MULTILINE)) == 1
    assert done.stderr.replace("\n", "").isprintable()
    assert done.stdout.split()[::2] == ["examples", "loss", "accuracy"]


def test_quiet_leaves_only_results():
    done = train("run", "--quiet")
    assert done.stderr == ""
    assert done.stdout == train("loud").stdout != ""


def test_quiet_keeps_warnings():
    train("run")
    Path("run/latest.h5").resolve().write_text("damaged")
    assert "checkpoint" in train("run", "--quiet").stderr


def test_summary_gives_the_warnings_of_train():
    unread = sets("data.train.z=train.h5:/x", "data.validation.z=train.h5:/x")
    warning = train("run", "--quiet", *unread).stderr
    assert "'z'" in warning
    assert lockstep("summary", "job.yaml", *unread).stderr == warning


def test_stopped_run_prints_no_stale_result():
    assert train("run", "--stop-at-step", 6).stdout == ""  # the last validation was of step 4


def test_control_characters_in_a_message_are_escaped():
    assert r"a\x1b[2J\x0a.yaml" in failure("train", "a\x1b[2J\n.yaml")


@pytest.mark.parametrize(("bind", "notices"), [("hwthread", 1), ("none", 0)])
def test_binding_that_leaves_cores_idle_is_pointed_out(bind, notices):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a second core is missing")
    assert train("run", ranks=1, bind=bind).stderr.count("--bind-to none") == notices


def test_threads_follow_the_affinity_mask():
    if DEVICE != "cpu":
        pytest.skip(f"threads do not concern the device {DEVICE}")
    core = min(os.sched_getaffinity(0))
    done = train("run", preexec_fn=lambda: os.sched_setaffinity(0, {core}))
    assert " 1 CPU thread " in done.stderr


def test_run_is_named_after_the_job():
    Path("job.yaml").rename("small.v2.yaml")
    lockstep("train", "small.v2.yaml")
    assert Path("runs/small.v2/latest.h5").is_file()


def test_set_replaces_adds_and_removes_and_the_last_wins():
    replace = ["train.optimizer.lr=1", "train.optimizer.lr=5e-1", "layers.0.units=7"]
    add = ["train.steps=3", "train.schedule={type: step, every: 1, factor: 0.5}"]
    train("run", *sets(*replace, *add, "metrics=null"))
    assert parameters("run")["hidden.bias"].shape == (7,)
    assert logged("run", "lr") == [0.5, 0.25, 0.125]
    assert logged("run", "accuracy", "validation") == [None]


def test_set_reaches_into_a_bare_word():
    write_job(train={"optimizer": "adam"})
    train("run", *sets("train.optimizer.lr=0.5"))
    assert set(logged("run", "lr")) == {0.5}


def write_job_that_gets_worse():
    data = examples(29)
    metrics = ["accuracy", "confusion", "roc_auc"]
    write_job(data, data | {"y": (data["y"] + 1) % 3}, metrics=metrics)


@pytest.mark.parametrize("earlier", [[], ["--stop-at-step", 9], ["--quiet"]])
def test_a_run_ends_with_the_scores_of_its_best_checkpoint(earlier):
    write_job_that_gets_worse()
    if earlier:
        train("run", *earlier)
    done = train("run", ranks=2 if len(earlier) == 2 else None)
    loss, step = min(zip(*(logged("run", k, "validation") for k in ("loss", "step")), strict=True))
    assert step < 9
    last = done.stderr.splitlines()[-1]
    assert last == f"lockstep: run/best.h5 is step {step}, with the best loss, {loss:.6g}"
    assert done.stdout == lockstep("eval", "run/best.h5").stdout


def test_no_other_scores_stand_in_for_those_that_the_log_lacks():
    write_job_that_gets_worse()
    train("run", "--stop-at-step", 9)
    Path("run/metrics.jsonl").unlink()
    done = train("run")
    assert done.stdout == ""
    assert "warning: the log lacks the scores of run/best.h5" in done.stderr


def test_the_progress_line_has_the_loss_of_the_last_fifty_steps():
    said = train("run", *sets("train.steps=120")).stderr
    mean = sum(logged("run", "loss")[-50:]) / 50
    assert f"step 120/120  epoch 30  loss {mean:.4g} " in said


@pytest.mark.parametrize("label", ["warning:", "\x1b[1;33mwarning:\x1b[0m"])
def test_only_warnings_are_labelled_and_a_terminal_shows_that_in_colour(label):
    words = [
        "train",
        "job.yaml",
        *sets("data.train.z=train.h5:/x", "data.validation.z=train.h5:/x"),
    ]
    if label.isprintable():
        said = lockstep(*words).stderr
    else:
        screen, terminal = os.openpty()
        env = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
        subprocess.run([BINARY, *words], stderr=terminal, env=env, check=True, timeout=120)
        said = os.read(screen, 1 << 16).decode()
        os.close(screen)
        os.close(terminal)
    (warning,) = (line for line in said.splitlines() if "'z'" in line)
    assert warning.startswith(f"lockstep: {label} ")
    assert re.search(r"^lockstep: training \d+ parameters", said, re.MULTILINE)


@pytest.mark.parametrize(
    ("limit", "status"), [("01:30:00", 0), ("1-00:00:00", 0), ("0-00:00:01", 75)]
)
def test_slurms_time_limits(limit, status):
    train(
        "run", "--time-limit", limit, *sets(f"train.steps={10**9 if status else 3}"), status=status
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("summary new.csv", "`lockstep import csv 'new.csv' --to"),
        ("summary notes", "`lockstep import csv|text 'notes' --to"),
        ("summary job.yaml --set data.train.x=new.csv", "`lockstep import csv 'new.csv' --to"),
        ("summary job.yaml --set data.train.x=new.csv:/x", "`lockstep import csv "),
        ("predict best.h5", "--output is missing"),
        ("eval", "CHECKPOINT is missing"),
        ("eval a.h5 b.h5", "'b.h5' is one word too many"),
        ("import new.csv --to a.h5:/t", "idx|npy|csv|text|images is missing"),
        ("import csv --to a.h5:/t", "SOURCE is missing"),
        ("import csv new.csv", "--to is missing"),
    ],
)
def test_a_refusal_names_the_way_out(words, cause):
    Path("new.csv").write_text("a,b\n1,2\n")
    Path("notes").write_text("Note: this is prose.\n")
    assert cause in failure(*words.split())
