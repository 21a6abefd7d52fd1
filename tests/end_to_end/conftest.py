import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from browser import chromium

gc.set_threshold(100_000)  # at the usual 700, collecting is an eighth of the time with PyTorch
pytest.register_assert_rewrite("harness")
BINARY = Path(os.environ["LOCKSTEP_BINARY"]).resolve()

# `import lockstep` gives the package of this build, here and in the programs that tests start.
sys.path.insert(0, str(BINARY.parent / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def benchmark_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bench")
    script = Path(__file__).resolve().parents[2] / "bench/data.py"
    subprocess.run([sys.executable, script, BINARY, directory], check=True)
    return directory


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def pytest_collection_modifyitems(config, items):
    needs = {"exhaustive": "LOCKSTEP_TEST_EXHAUSTIVE", "stacks": "LOCKSTEP_OTHER_MPIRUN"}
    for marker, variable in needs.items():
        if not os.environ.get(variable):
            left_out = [item for item in items if item.get_closest_marker(marker)]
            config.hook.pytest_deselected(items=left_out)
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_sessionfinish(session, exitstatus):
    """CTest sees only the exit status, and a skip must not look like a pass."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if exitstatus == pytest.ExitCode.OK and skipped:
        session.exitstatus = 77
