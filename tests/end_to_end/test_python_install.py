"""Installs the package with pip, into fresh environments with PyPI's wheels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, UNDER_MPIRUN

pytestmark = pytest.mark.exhaustive
NEIGHBOURS = Path(__file__).with_name("python_neighbours.py")


def run(*words):
    """Without this build's package on the path."""
    env = os.environ | UNDER_MPIRUN | {"PYTHONPATH": "", "RANKS": "2"}
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(*packages):
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", *packages)
    return Path("venv/bin").absolute()


def use_beside(binaries, *modules):
    for order in (["lockstep", *modules], [*modules[::-1], "lockstep"]):
        shutil.rmtree("run", ignore_errors=True)
        assert run(binaries / "python", NEIGHBOURS, *order) == "all work\n"
    version = run(binaries / "python", "-c", "import lockstep; print(lockstep.__version__)")
    assert run(binaries / "lockstep", "--version") == f"lockstep {version}"
    assert '"examples": 12' in run(
        binaries / "lockstep", "eval", "run/latest.h5", "--split=train", "--json"
    )


@pytest.fixture(scope="module")
def _shared_build(tmp_path_factory):
    """Spares all builds but the first, where the source stays in one place."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKBUILD_BUILD_DIR", str(tmp_path_factory.mktemp("build")))
        yield


def test_git_url():
    use_beside(environment(f"git+file://{ROOT}", "h5py"), "h5py")


@pytest.mark.usefixtures("_shared_build")
def test_directory():
    use_beside(environment(ROOT, "h5py"), "h5py")


@pytest.mark.usefixtures("_shared_build")
def test_wheel_beside_the_wheels_of_others_and_under_mypy():
    binaries = environment("h5py", "netCDF4", "mpi4py", "torch", "mypy")
    run(binaries / "pip", "wheel", "--no-deps", ROOT)
    run(binaries / "pip", "install", *Path().glob("lockstep-*-py3-none-linux_*.whl"))
    use_beside(binaries, "h5py", "torch", "netCDF4", "mpi4py.MPI")
    Path("typed.py").write_text(
        "import lockstep\nfrom mpi4py import MPI\n"
        "reveal_type(lockstep.train({}, comm=MPI.COMM_WORLD).best)\n"
    )
    assert "pathlib.Path" in run(binaries / "mypy", "--strict", "typed.py")
