"""Replacing a file loses neither another writer's work nor the file's permissions."""

import os
import struct
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import (
    finished,
    launched,
    lockstep,
    only_error,
    read_hdf5,
    step_of,
    train,
    write_hdf5,
    write_job,
)


@contextmanager
def import_under_way(**options):
    """An import into out.h5:/slow that cannot end before the block does."""
    np.save("a.npy", np.arange(3))
    os.mkfifo("pipe")
    with launched("import", "npy", "pipe", "--to=out.h5:/slow", **options) as process:
        with Path("pipe").open("wb") as pipe:
            yield process
            pipe.write(Path("a.npy").read_bytes())
        process.wait()
        process.errors = process.stderr.read().decode()


@pytest.mark.parametrize("debug", ["", "no_flock"])
def test_imports_into_one_file_take_turns(debug):
    env = {"LOCKSTEP_DEBUG": debug}
    Path("link.h5").symlink_to("out.h5")
    write_hdf5("out.h5", {"old": [1]})
    with ExitStack() as stack:
        with import_under_way(env=env) as first:
            others = [
                stack.enter_context(launched("import", "npy", "a.npy", "--to", to, env=env))
                for to in ("out.h5:/a", "./out.h5:/b", "link.h5:/c")
            ]
            for process in others:
                assert b"waiting for another import" in process.stderr.readline()
        assert first.returncode == 0
        for process in others:
            finished(process)
    assert read_hdf5("out.h5").keys() == {"old", "slow", "a", "b", "c"}
    assert not list(Path().glob("out.h5?*"))


def test_a_waiting_import_can_be_stopped():
    with import_under_way(), launched("import", "npy", "a.npy", "--to=out.h5:/a") as second:
        second.stderr.readline()
        second.terminate()
        assert "was stopped" in only_error(finished(second, 1))
    assert read_hdf5("out.h5").keys() == {"slow"}


def test_what_another_program_adds_meanwhile_is_kept():
    write_hdf5("out.h5", {"old": [1]})
    with import_under_way() as process, h5py.File("out.h5", "a") as file:
        file["theirs"] = [2]
    assert process.returncode == 2
    assert "another program wrote to" in process.errors
    assert read_hdf5("out.h5").keys() == {"old", "theirs"}


def test_every_replaced_file_keeps_its_mode():
    write_job()
    train("run", "--stop-at-step=4")
    commands = {
        "o.csv": "predict run/latest.h5 --output",
        "o.h5": "eval run/latest.h5 --per-example",
        "m.onnx": "export run/latest.h5 --output",
        "m.safetensors": "export run/latest.h5 --output",
        "r.html": "report run --output",
    }
    for name, words in commands.items():
        lockstep(*words.split(), name)
        Path(name).chmod(0o660)
        lockstep(*words.split(), name)
    Path("run/latest.h5").chmod(0o660)
    train("run")
    assert step_of("run/latest.h5") == 12
    for name in [*commands, "run/latest.h5", "run/best.h5"]:
        assert Path(name).stat().st_mode & 0o777 == 0o660, name


def test_a_replaced_file_keeps_its_acl():
    nobody = 2**32 - 1
    entries = [(0x01, 6, nobody), (0x02, 6, 4321), (0x04, 0, nobody), (0x10, 6, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *e) for e in entries)
    acl += struct.pack("<HHI", 0x20, 0, nobody)
    write_hdf5("out.h5", {"old": [1]})
    try:
        os.setxattr("out.h5", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    np.save("a.npy", np.arange(3))
    lockstep("import", "npy", "a.npy", "--to=out.h5:/a")
    assert os.getxattr("out.h5", "system.posix_acl_access") == acl
