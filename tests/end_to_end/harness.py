"""Launches lockstep in the test's own folder, and reads and writes its files."""

import importlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

BINARY = Path(os.environ["LOCKSTEP_BINARY"]).resolve()
MPIRUN = shutil.which(os.environ.get("LOCKSTEP_MPIRUN", "mpirun"))
DEVICE = os.environ.get("LOCKSTEP_TEST_DEVICE", "cpu")
MOCK = os.environ.get("LOCKSTEP_MOCK")
ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ROOT / "build-packages"
DTYPES = ["f64", "f32", "bf16", "f16"]
ENDLESS = {"steps": 10**9, "validate_every": 10**9}
IS_HYDRA = bool(MPIRUN) and "hydra" in Path(MPIRUN).resolve().name
KILLED_UNDER_MPIRUN = 9 if IS_HYDRA else 128 + 9

# A sanitizer's usual exit status is 1, which some tests expect of lockstep.
ALONE = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1"}
UNDER_MPIRUN = ALONE | {
    "ASAN_OPTIONS": "exitcode=99:detect_leaks=0",  # Open MPI leaks
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # These only save time: no search for devices, no spinning, no pause after a rank fails.
    "HWLOC_COMPONENTS": "-pci,-linuxio",
    "HWLOC_PLUGINS_PATH": os.devnull,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def sample(cases, usual):
    """For `parametrize`. Those that are not `usual` run only with LOCKSTEP_TEST_EXHAUSTIVE=1."""
    assert set(usual) <= set(cases)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=[] if case in usual else pytest.mark.exhaustive,
        )
        for case in cases
    ]


def command(*words, device=DEVICE):
    return [BINARY, *map(str, words), "--device", device]


@contextmanager
def launched(*words, ranks=None, bind="none", env=None, device=DEVICE, each="", **options):
    """Starts a command, under mpirun if `ranks` is given. There, each rank first runs the shell
    text `each`, with its number in $rank and the command in "$@"."""
    if ranks and not MPIRUN:
        pytest.skip("mpirun is missing")
    launcher = [MPIRUN, "--bind-to", bind, "-n", str(ranks)] if ranks else []
    if each:
        launcher += ["sh", "-c", f'rank=${{PMIX_RANK:-$PMI_RANK}}; {each}; exec "$@"', "sh"]
    with tempfile.TemporaryDirectory() as scratch:  # two mpiruns can race to create a shared one
        usual = UNDER_MPIRUN | {"TMPDIR": scratch} if ranks else ALONE
        with subprocess.Popen(
            launcher + command(*words, device=device),
            env=os.environ | usual | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        ) as process:
            try:
                yield process
            finally:
                process.send_signal(signal.SIGTERM if ranks else signal.SIGKILL)


def contained(script=":"):
    """For `each`: gives a process namespaces of its own, where `script` may mount."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("a container needs the privilege to make user namespaces")
    inside = shlex.quote(f'{script}; exec "$@"')
    return f'set -- unshare -Urm sh -ec {inside} sh "$@"'


def preloading(source):
    """The environment in which this C code replaces a library's functions."""
    Path("mock.c").write_text(source)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "mock.so", "mock.c"], check=True)
    return {"LD_PRELOAD": str(Path("mock.so").resolve())}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def lockstep(*words, status=0, **options):
    """Runs a command, and checks its exit status."""
    with launched(*words, **options) as process:
        return finished(process, status)


def finished(process, status=0):
    output = process.communicate(timeout=120)
    done = subprocess.CompletedProcess(process.args, process.returncode, *output)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()  # keeps any \r
    assert done.returncode == status, done.stderr
    assert "HDF5-DIAG" not in done.stderr
    return done


def failure(*words, status=2, **options):
    """Runs a command that must fail with one message and no result, and returns the message."""
    return only_error(lockstep(*words, status=status, **options))


def only_error(done):
    messages = [line for line in done.stderr.splitlines() if line.startswith("lockstep: error: ")]
    assert len(messages) == 1, done.stderr
    assert done.stdout == ""
    return messages[0]


def gpu(debug="no_self_test", **settings):
    """Options for a command that is to run on the mock."""
    if not MOCK:
        pytest.skip("the mock GPU needs the CUDA toolkit, cuDNN, NCCL and Clang")
    Path("report").unlink(missing_ok=True)
    env = {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
    env |= {"LOCKSTEP_NVIDIA_LIBRARY": MOCK, "MOCK_REPORT": "report", "LOCKSTEP_DEBUG": debug}
    return {"device": "cuda", "env": env}


def need_fused_attention():
    if "fused by cuDNN" not in lockstep("doctor", device="cpu").stdout:
        pytest.skip("fused attention needs cuDNN's front end")


def reports():
    """The mock's counts, for each process since `gpu` was called."""
    return [json.loads(line) for line in Path("report").read_text().splitlines()]


def package(name):
    """A module from requirements.txt. Without it, the test is skipped."""
    if str(PACKAGES) not in sys.path:
        sys.path.insert(0, str(PACKAGES))
    try:
        return importlib.import_module(name)
    except ImportError as error:
        pytest.skip(f"{name} is missing; scripts/test installs it with pip ({error})")


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def train(out, *words, **options):
    return lockstep("train", "job.yaml", "--out", out, *words, **options)


def evaluate(checkpoint, *words, **options):
    return json.loads(lockstep("eval", checkpoint, "--json", *words, **options).stdout)


@contextmanager
def training(out, *words, each=":", **options):
    """A run that has logged a step. Its `pids` are those of its ranks."""
    each = f"{each}; echo $$ >pid$rank" if options.get("ranks") else ""
    before = last_logged_step(out)
    with launched("train", "job.yaml", "--out", out, *words, each=each, **options) as process:
        wait_until(lambda: process.poll() is not None or last_logged_step(out) > before)
        files = (Path(f"pid{rank}") for rank in range(options.get("ranks") or 0))
        process.pids = [int(file.read_text()) for file in files] or [process.pid]
        yield process


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def read_hdf5(path, group="/"):
    """Every dataset below the group, by its path from there."""
    with h5py.File(path) as file:
        names = []
        file[group].visit(names.append)
        nodes = {name: file[group][name] for name in names}
        return {name: node[()] for name, node in nodes.items() if isinstance(node, h5py.Dataset)}


def parameters(run):
    return read_hdf5(f"{run}/latest.h5", "parameters")


def step_of(checkpoint):
    with h5py.File(checkpoint) as file:
        return file.attrs["step"]


def last_logged_step(run):
    """Also while the run is writing."""
    log = Path(run, "metrics.jsonl")
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def logged(run, key, split="train"):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line.get(key) for line in lines if line["split"] == split]


def result(run):
    """All that a run leaves but its job and its timings, as one array for each name."""
    arrays = read_hdf5(f"{run}/latest.h5")
    del arrays["job"]
    for split in ("train", "validation"):
        for key in ("step", "epoch", "loss"):
            arrays[f"{split} {key}"] = np.array(logged(run, key, split), float)
    return arrays


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, err_msg=name)
        assert got[name].tobytes() == array.tobytes(), name


def assert_same_but_for_rounding(got, want):
    """For f64."""
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_allclose(got[name], array, rtol=1e-9, atol=1e-12, err_msg=name)


def examples(count, seed=0, shape=(5,)):
    """Inputs, and one of three classes that follows from each."""
    x = np.random.default_rng(seed).normal(size=(count, *shape))
    return {"x": x, "y": x.reshape(count, -1)[:, :3].argmax(axis=1)}


def write_job(data=None, validation=None, train=(), **sections):
    """Writes job.yaml and its data: unless told otherwise, a small classifier whose epoch is three
    full batches and a short one."""
    write_hdf5("train.h5", data or examples(29))
    write_hdf5("validation.h5", validation or data or examples(11, seed=1))
    job = {
        "data": {
            split: {field: f"{split}.h5:/{field}" for field in data or "xy"}
            for split in ("train", "validation")
        },
        "layers": [
            {"type": "dense", "name": "hidden", "units": 6, "activation": "tanh"},
            {"type": "dense", "name": "head", "units": 3},
        ],
        "losses": [{"type": "cross_entropy", "target": "y"}],
        "metrics": ["accuracy"],
        "train": {
            "batch_size": 8,
            "epochs": 3,
            "dtype": "f64",
            "log_every": 1,
            "optimizer": {"type": "adam", "lr": 0.01},
            **dict(train),
        },
    }
    Path("job.yaml").write_text(yaml.safe_dump(job | sections, sort_keys=False))


def snapshot(folder):
    """For showing that nothing was touched."""
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}
