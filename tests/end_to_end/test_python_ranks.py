"""The Python package on several ranks, and under signals."""

import fcntl
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import harness
import lockstep
from harness import (
    assert_same_but_for_rounding,
    examples,
    finished,
    last_logged_step,
    result,
    step_of,
    wait_until,
)
from python_jobs import job_on_arrays, load, program, run_program, train

WITH_COMM = """
        from mpi4py import MPI
        comm = MPI.COMM_WORLD

        def refusal(call, *arguments, **named):
            try:
                call(*arguments, **named)
            except lockstep.InvalidError as error:
                return str(error)
"""


@pytest.fixture(autouse=True)
def _quick_mpi(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("mpi")))
    for name in ("OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mpi_yield_when_idle"):
        monkeypatch.setenv(name, harness.UNDER_MPIRUN[name])


def test_more_ranks_than_cores_train_and_predict_as_one_does(capsys):
    job, ranks = job_on_arrays(), min(os.cpu_count() + 1, 5)
    train(job, "one")
    run = train(job, "many", ranks=ranks, quiet=False)
    assert f"on {ranks} ranks" in capsys.readouterr().err
    assert_same_but_for_rounding(result("many"), result("one"))
    data, one, two = examples(7), load(run.best), load(run.best, ranks=2)
    np.testing.assert_allclose(two.predict(x=data["x"]), one.predict(x=data["x"]), rtol=1e-9)
    assert two.evaluate(data) == pytest.approx(one.evaluate(data), rel=1e-9)


def test_error_of_the_ranks_is_the_same_exception():
    job = job_on_arrays(layers=[{"type": "dense", "unit": 3}])
    with pytest.raises(lockstep.InvalidError) as alone:
        train(job)
    with pytest.raises(lockstep.InvalidError, match=re.escape(str(alone.value))):
        train(job, ranks=2)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (None, "cannot run .*LOCKSTEP_MPIRUN"),
        ("echo no slots >&2; exit 3", "status 3:\nno slots"),
        ('shift 2; exec "$@"', "launcher is of another MPI"),
    ],
)
def test_bad_launcher(monkeypatch, script, error):
    if script:
        Path("launcher").write_text(f"#!/bin/sh\n{script}\n")
        Path("launcher").chmod(0o755)
    monkeypatch.setenv("LOCKSTEP_MPIRUN", "./launcher")
    with pytest.raises(lockstep.Error, match=error):
        train(job_on_arrays(), ranks=2)


def test_program_under_a_launcher_needs_no_mpi4py():
    train(job_on_arrays(), "one")
    said = run_program('train(job, "two", stop_at_step=5); train(job, "two")', ranks=2).stderr
    assert said.count("on 2 ranks") == 2
    assert_same_but_for_rounding(result("two"), result("one"))


def test_communicator_trains_loads_and_refuses_collectively():
    train(job_on_arrays(), "one")
    code = """
        group = comm.Split(comm.rank // 2)
        run = train(job, f"group{comm.rank // 2}", comm=group)
        x = job["data"]["validation"]["x"]
        with lockstep.load(run.best, comm=group) as net:
            alone = lockstep.load(run.best)
            assert np.allclose(net.predict(), alone.predict(x=x))
            assert np.allclose(net.predict(x=x[: comm.rank]), alone.predict(x=x[: comm.rank]))
            scores = net.evaluate(job["data"]["validation"])
            assert np.isclose(scores["loss"], alone.evaluate()["loss"])
            assert np.array_equal(net.state_dict()["head.bias"], alone.parameters()["head.bias"])

        assert "launcher has started" in refusal(train, job, "bad", ranks=2)
        assert "differ in their `out`" in refusal(train, job, f"bad{comm.rank}", comm=comm)
        job["data"]["train"]["x"][0, 0] = comm.rank
        assert "examples of all ranks" in refusal(train, job, "bad", comm=comm)
        job["data"]["train"]["x"] = x.astype(complex if comm.rank == 1 else float)
        assert "not complex128" in refusal(train, job, "bad", comm=comm)
    """
    assert "on 2 ranks" in run_program(WITH_COMM + code, ranks=3).stderr
    for run in ("group0", "group1"):
        assert_same_but_for_rounding(result(run), result("one"))


def test_trainer_on_a_communicator_steps_on_the_examples_of_all_ranks():
    job_on_arrays()
    code = """
        x, y = job["data"].pop("validation").values()
        alone, trainer = lockstep.Trainer(job), lockstep.Trainer(job, comm=comm)
        for cut in (4, 11):
            own = slice(cut, None) if comm.rank else slice(cut)
            assert np.isclose(trainer.step(x=x[own], y=y[own]), alone.step(x=x, y=y), 1e-9)
        assert "'y' needs" in refusal(trainer.step, x=x, y=y.astype(str) if comm.rank else y)
        if comm.rank == 1:
            assert np.allclose(trainer.predict(x=x), alone.predict(x=x), 1e-9)
            del trainer  # which must not wait for rank 0
        comm.Barrier()
        MPI.Finalize()
        print("agreed")
    """
    assert run_program(WITH_COMM + code, ranks=2).stdout.count("agreed") == 2


def test_communicator_of_another_mpi_is_refused():
    job_on_arrays()
    code = """
        MPI.Get_library_version = lambda: "MPICH Version: 4.2\\nMPICH Release date"
        print(refusal(train, job, comm=comm))
    """
    assert "mpi4py uses MPICH Version: 4.2; build" in run_program(WITH_COMM + code).stdout


def test_the_manuals_simulation():
    page = (harness.ROOT / "docs/python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    [code] = [block for block in blocks if "mpi4py" in block]
    run_program(code + "assert loss < 0.01", ranks=2, preamble="")
    assert step_of("surrogate.h5") == 500


def endless():
    return job_on_arrays(train=harness.ENDLESS | {"epochs": None, "log_every": 100})


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_and_raises_and_the_run_continues(ranks):
    job = endless()
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        try:
            train(job, "run", ranks={ranks})
        except KeyboardInterrupt as error:
            print(error)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    """
    with program(code) as process:
        wait_until(lambda: last_logged_step("run") or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)
        said = finished(process).stdout
    step = step_of("run/latest.h5")
    assert f"saved and stopped at step {step};" in said
    assert step_of(train(job, "run", stop_at_step=step + 3).latest) == step + 3


def test_sigterm_saves_and_exits_as_the_command_does():
    endless()
    with program('train(job, "run")') as process:
        wait_until(lambda: last_logged_step("run") or process.poll() is not None)
        process.terminate()
        finished(process, 75)
    assert step_of("run/latest.h5") >= last_logged_step("run")


def test_ranks_save_and_end_when_their_caller_is_killed():
    endless()
    with program('train(job, "run", ranks=2)') as process:
        wait_until(lambda: last_logged_step("run") or process.poll() is not None)
        with Path("run/lock").open() as lock:
            process.kill()
            wait_until(Path("run/latest.h5").exists)
            fcntl.flock(lock, fcntl.LOCK_EX)
    assert step_of("run/latest.h5") >= last_logged_step("run")
