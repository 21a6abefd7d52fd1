import pytest

pytest.register_assert_rewrite("harness")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_sessionfinish(session, exitstatus):
    """CTest sees only the exit status, and a skip must not look like a pass."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if exitstatus == pytest.ExitCode.OK and skipped:
        session.exitstatus = 77
