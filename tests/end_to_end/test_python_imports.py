"""The Python package beside other libraries, and in a notebook."""

import html
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BINARY, ENDLESS, UNDER_MPIRUN, step_of
from python_jobs import PREAMBLE, job_on_arrays, run_program

NEIGHBOURS = Path(__file__).with_name("python_neighbours.py")


@pytest.mark.parametrize(
    ("order", "ranks"),
    [
        ("lockstep h5py netCDF4 mpi4py.MPI", 1),
        ("mpi4py.MPI netCDF4 h5py lockstep", 2),
        ("h5py lockstep netCDF4", 1),
    ],
)
def test_any_order_of_import(order, ranks, tmp_path):
    env = os.environ | UNDER_MPIRUN | {"RANKS": str(ranks), "TMPDIR": str(tmp_path)}
    words = [sys.executable, NEIGHBOURS, *order.split()]
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "all work\n"), done.stderr
    assert "HDF5-DIAG" not in done.stderr


def test_blas_that_was_loaded_earlier_is_not_used(monkeypatch):
    Path("blas.c").write_text("void abort(void); void cblas_sgemm(void) { abort(); }")
    subprocess.run(["cc", "-shared", "-fPIC", "blas.c", "-o", "blas.so"], check=True)
    monkeypatch.setenv("LOCKSTEP_ISA", "portable")  # which leaves large matmuls to OpenBLAS
    code = """
        import ctypes
        import numpy as np
        ctypes.CDLL("./blas.so", ctypes.RTLD_GLOBAL)
        import lockstep
        x = np.ones((512, 512), "f4")
        trainer = lockstep.Trainer({
            "data": {"train": {"x": x}},
            "layers": [{"type": "dense", "units": 512}],
            "losses": [{"type": "mse", "target": "x"}],
            "train": {"optimizer": "adam"},
        }, device="cpu")
        trainer.set_parameters({"0.weight": 1, "0.bias": 0})
        print(np.unique(trainer.predict(x=x)))
    """
    assert run_program(code, preamble="").stdout == "[512.]\n"


def test_library_leaves_a_conda_pythons_search_path_in_force():
    words = ["readelf", "--dynamic", BINARY.parent / "python/lockstep/liblockstep.so"]
    entries = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert "(NEEDED)" in entries
    assert "(RUNPATH)" not in entries


def test_notebook_shows_a_progress_bar_and_the_report_and_can_be_interrupted(monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    job_on_arrays()
    settings = {f"train.{key}": value for key, value in ENDLESS.items()} | {"train.log_every": 1000}
    cells = [PREAMBLE, 'run = train(job, "run")', "run", f'train(job, "long", settings={settings})']
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(
        notebook,
        allow_errors=True,
        interrupt_on_timeout=True,
        timeout_func=lambda cell: 3 if "long" in cell.source else 120,
    ).execute()
    _, training, report, interrupted = (cell.outputs for cell in notebook.cells)

    [bar] = [output.data["text/html"] for output in training if "data" in output]
    assert '<progress value="12" max="12">' in bar
    assert "step 12  validation  loss" in bar
    page = html.unescape(report[0].data["text/html"])
    assert page.startswith("<iframe srcdoc=")
    assert "accuracy" in page
    assert interrupted[-1].ename == "KeyboardInterrupt"
    assert f"saved and stopped at step {step_of('long/latest.h5')};" in interrupted[-1].evalue
