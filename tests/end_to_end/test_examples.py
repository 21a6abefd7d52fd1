"""The examples on their real data, for a few steps each."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import ALONE, BINARY, evaluate, lockstep, logged, read_hdf5, sample, sets, write_hdf5

ROOT = Path(__file__).resolve().parents[2]
FASHION = ["/usr/share/datasets/fashion-mnist"]
NUMPY = ["/usr/lib/python3/dist-packages/numpy"]
LISTS = ["american-english", "french", "ngerman", "italian", "spanish"]
NEEDS = {
    "fashion": FASHION,
    "noisy": FASHION,
    "triplets": FASHION,
    "fortunes": ["/usr/share/games/fortunes/wisdom"],
    "languages": [f"/usr/share/dict/{name}" for name in LISTS],
    "nuclei": ["/usr/share/bodr/isotopes.xml"],
    "wake": [],
    "vortices": NUMPY,
    "waves": NUMPY,
}
JOBS = sorted(path.name for path in ROOT.glob("examples/*.yaml"))
QUICK_JOBS = set(JOBS) - {"fourier.yaml", "mesh.yaml"}  # whose data must first be simulated
JOBS_WITH_BASELINES = [job for job in JOBS if job != "fashion-mnist.yaml"]
BASELINES = dict(
    re.findall(
        r"^lockstep train examples/(\S+) --out \S+ (.*)",
        (ROOT / "docs/examples.md").read_text().replace("\\\n", ""),
        re.MULTILINE,
    )
)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """A copy of the folder, with a space in its path."""
    folder = tmp_path_factory.mktemp("copy") / "my examples"
    return shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("data", "runs"))


def get_data(examples, name):
    """Never lets the script install anything."""
    file = examples / f"data/{name}.h5"
    if missing := [path for path in NEEDS[name] if not Path(path).exists()]:
        pytest.skip(f"{missing[0]} is missing")
    if not file.exists():
        env = os.environ | ALONE | {"LOCKSTEP": str(BINARY)}
        subprocess.run([examples / "get-data", name], env=env, check=True)
    return file


def train(examples, job, steps, *words):
    """Leaves its checkpoint in run/, without validating."""
    get_data(examples, re.search(r"data/(\w+)\.h5", (examples / job).read_text())[1])
    small = sets("train.batch_size=16", "train.schedule=constant", "train.log_every=1")
    lockstep("train", examples / job, "--out", "run", "--stop-at-step", steps, *small, *words)
    return read_hdf5("run/latest.h5", "parameters")


@pytest.mark.parametrize("job", sample(JOBS, QUICK_JOBS))
def test_every_parameter_of_a_job_learns(examples, job):
    before = train(examples, job, 0)
    after = train(examples, job, 3)
    still = [name for name in before if np.array_equal(before[name], after[name])]
    assert [name for name in still if not name.endswith((".mean", ".std"))] == []


@pytest.mark.parametrize("job", sample(JOBS_WITH_BASELINES, set(JOBS_WITH_BASELINES) & QUICK_JOBS))
def test_the_manuals_baseline_trains(examples, job):
    train(examples, job, 2, *shlex.split(BASELINES[job]))
    assert max(logged("run", "loss")) > 0  # a batch may have no known target


def test_noise_has_the_strength_that_the_denoiser_trains_on(examples):
    images = read_hdf5(get_data(examples, "noisy"), "test")
    mid_grey = abs(images["clean"].astype(int) - 128) < 16  # which is rarely clipped
    noise = images["noisy"][mid_grey].astype(int) - images["clean"][mid_grey]
    assert np.percentile(noise, [15.87, 50, 84.13]) == pytest.approx([-64, 0, 64], abs=1)


def test_triplets_have_the_classes_that_their_names_say(examples):
    triplets = read_hdf5(get_data(examples, "triplets"), "test")
    labels = read_hdf5(get_data(examples, "fashion"), "test")["labels"]
    label_of = dict(zip(map(bytes, triplets["images"]), labels, strict=True))
    same, other = ([label_of[bytes(x)] for x in triplets[name]] for name in ("same", "other"))
    assert (same == labels).all()
    assert (other != labels).all()
    assert (triplets["same"] != triplets["images"]).any(axis=(1, 2)).all()


def test_surrogate_predicts_in_mev_from_its_inputs_alone(examples):
    nuclei = read_hdf5(get_data(examples, "nuclei"))["nuclei"]
    [iron] = nuclei[(nuclei[:, 0] == 26) & (nuclei[:, 1] == 30)]
    assert iron[-1] == pytest.approx(-60.605, abs=0.001)

    train(examples, "surrogate.yaml", 1500)
    write_hdf5("new.h5", {"terms": nuclei[:, :-1]})
    lockstep("predict", "run/latest.h5", "--output", "out.h5", "--data", "terms=[new.h5:/terms]")
    errors = read_hdf5("out.h5")["output"][:, 0] - nuclei[:, -1]
    assert np.sqrt(np.mean(errors**2)) < nuclei[:, -1].std() / 5


@pytest.mark.exhaustive
def test_the_equations_give_the_flow_inside_its_boundary(examples):
    get_data(examples, "wake")
    job, lbfgs = examples / "pinn.yaml", sets("train.optimizer=lbfgs", "train.steps=3000")
    lockstep("train", job, "--out", "adam")
    lockstep("train", job, "--out", "lbfgs", "--init", "adam/latest.h5", *lbfgs)
    assert logged("lbfgs", "rmse", "validation")[-1] < 0.002


def test_language_is_told_from_a_few_hundred_steps(examples):
    train(examples, "language.yaml", 200)
    assert evaluate("run/latest.h5")["accuracy"] > 0.5  # chance is 0.2


@pytest.mark.exhaustive
def test_the_operator_learns_and_takes_a_finer_grid(examples):
    train(examples, "fourier.yaml", 80)
    file = get_data(examples, "vortices")
    fine = [f"--data={name}={file}:/fine/{name}" for name in ("start", "end")]
    assert evaluate("run/latest.h5", *fine)["loss"] < 0.55  # no linear filter gets below 0.6


def test_sampler_continues_a_text_as_predict_would(examples):
    subprocess.run(["cmake", "--build", BINARY.parent, "--target", "sample"], check=True)
    train(examples, "transformer.yaml", 20, *sets("train.batch_size=1"))

    def generate(*words):
        call = [BINARY.parent / "examples/library/sample", "run/latest.h5", *map(str, words)]
        return subprocess.check_output(call, env=os.environ | ALONE)

    prompt = "A prompt that nearly fills the model's window of 64 characters"
    text = generate(prompt, 8, 0)[:-1]
    assert text.startswith(prompt.encode())
    assert len(text) == len(prompt) + 8
    ends = range(len(prompt), len(text))
    windows = [list(text[:end][-64:].ljust(64)) for end in ends]
    write_hdf5("new.h5", {"text": np.array(windows)})
    lockstep("predict", "run/latest.h5", "--output", "out.h5", "--data", "text=[new.h5:/text]")
    choices = read_hdf5("out.h5")["output"].argmax(axis=2)
    expected = [row[min(end, 64) - 1] for row, end in zip(choices, ends, strict=True)]
    assert list(text[len(prompt) :]) == expected

    assert generate("A", 20, 1, 5) == generate("A", 20, 1, 5) != generate("A", 20, 1, 6)


def test_get_data_names_the_choices(examples):
    done = subprocess.run([examples / "get-data", "mnist"], capture_output=True, text=True)
    assert done.returncode == 2
    assert sorted(done.stderr.partition("choose from")[2].split()) == sorted(NEEDS)
