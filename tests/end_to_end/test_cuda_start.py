"""A GPU's start: finding NVIDIA's libraries, the cache of kernels, and the self-test."""

import itertools
import re
import subprocess
from pathlib import Path

import pytest

from harness import (
    BINARY,
    MOCK,
    assert_same_bits,
    failure,
    gpu,
    lockstep,
    need_fused_attention,
    reports,
    result,
    sample,
    sets,
    train,
    write_job,
)

DRIVERS = itertools.count(20000)


def with_cache(options, cache="new/cache"):
    options["env"]["LOCKSTEP_CACHE"] = cache
    return options


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def new_gpu(shared_cache):
    """Options for a mock with a driver of its own, which shares kernels but no earlier pass."""
    own = {"driver": next(DRIVERS)}
    return lambda debug="", **settings: with_cache(gpu(debug, **own | settings), shared_cache)


def compilations(run, **options):
    train(run, "--stop-at-step", 0, **with_cache(options))
    return reports()[0]["compilations"]


def test_kernels_are_cached_and_a_damaged_entry_is_compiled_again():
    write_job(train={"steps": 1})
    cold = compilations("cold", **gpu())
    entries = list(Path("new/cache").iterdir())
    assert cold == len(entries)
    assert compilations("warm", **gpu()) == 0
    assert compilations("uncached", **gpu("no_self_test,no_cache")) >= cold
    entries[0].write_bytes(entries[0].read_bytes()[:-1])
    assert compilations("damaged", **gpu()) == 1
    for run in ("cold", "damaged"):
        train(run, **with_cache(gpu()))
    assert_same_bits(result("damaged"), result("cold"))


def test_an_entry_that_the_driver_refuses_is_compiled_again():
    write_job(train={"steps": 1})
    empty_entries = compilations("dry", **gpu(dry=1))
    assert compilations("run", **gpu()) == empty_entries


def test_another_compiler_does_not_share_entries():
    write_job(train={"steps": 1})
    cold = compilations("cold", **gpu())
    other = gpu()
    Path("other.so").write_bytes(Path(MOCK).read_bytes())
    other["env"]["LOCKSTEP_NVIDIA_LIBRARY"] = "./other.so"
    assert compilations("other", **other) == cold


def test_a_cache_that_cannot_be_written_is_told_once():
    write_job(train={"steps": 1})
    said = train("run", **with_cache(gpu(), "job.yaml/cache")).stderr
    assert said.count("cannot write to job.yaml/cache") == 1


def test_a_library_is_found_in_the_wheels_of_a_python_on_path():
    write_job(train={"steps": 1})
    options = gpu()
    wheel = Path("venv/lib/python3.99/site-packages/nvidia/cudnn/lib")
    wheel.mkdir(parents=True)
    Path("venv/bin").mkdir()
    (wheel / "libwheel.so").symlink_to(MOCK)
    options["env"]["LOCKSTEP_NVIDIA_LIBRARY"] = "libwheel.so"
    assert "is missing" in failure("train", "job.yaml", **options)
    options["env"]["PATH"] = f"/usr/bin:/bin:{Path('venv/bin').resolve()}"
    train("run", **options)


def test_nvrtc_finds_its_builtins_where_the_system_does_not():
    """To generate code, the mock calls NVRTC even for a text that it has seen."""
    write_job(layers=[{"type": "dense", "units": 3}], train={"steps": 1, "optimizer": "sgd"})
    environment = with_cache(gpu(generates=1))["env"] | {"PATH": "/usr/bin:/bin"}
    linked = subprocess.check_output(["ldd", BINARY, MOCK], text=True)
    loader = re.search(r"/\S*/ld-linux\S*", linked)[0]
    Path("links").mkdir()
    for name, path in dict(re.findall(r"(\S+) => (/\S+)", linked)).items():
        Path("links", name).symlink_to(path)
    words = [loader, "--inhibit-cache", "--inhibit-rpath", "", "--library-path", "links", BINARY]
    subprocess.run([*words, "train", "job.yaml", "--device", "cuda"], env=environment, check=True)
    assert reports()[0]["compilations"] > 0


@pytest.mark.parametrize(
    "setting",
    sample(["dtype=f64", "dtype=f32", "tf32=true", "dtype=f16"], ["dtype=f32", "tf32=true"]),
)
def test_the_self_test_passes_in_each_type(setting, new_gpu):
    write_job(train={"steps": 1, "dtype": "f32"})
    train("run", *sets(f"train.{setting}"), **new_gpu())
    assert reports()[0]["graph_launches"] >= 2
    assert reports()[0]["convolutions"] == (0 if setting == "dtype=f64" else 6)


def test_a_pass_holds_for_one_card_driver_and_type(new_gpu):
    def is_tested(run, *words, **options):
        train(run, *words, **options)
        return reports()[0]["convolutions"] > 0

    write_job(train={"steps": 1, "dtype": "f32"})
    assert is_tested("first", **new_gpu())
    assert not is_tested("second", **new_gpu())
    assert is_tested("driver", **new_gpu(driver=99000))
    assert is_tested("type", *sets("train.tf32=true"), **new_gpu())
    train("card", ranks=2, **new_gpu(gpus=2))
    assert {report["gpu"]: report["convolutions"] > 0 for report in reports()} == {
        0: False,
        1: True,
    }


@pytest.mark.parametrize(
    ("fault", "family", "switch"),
    [
        ("kernels", "element-wise kernels", None),
        pytest.param("matmul", "matmuls", "no_cublas", marks=pytest.mark.exhaustive),
        pytest.param("convolution", "convolutions", "no_cudnn", marks=pytest.mark.exhaustive),
        ("attention", "attention", "no_flash"),
        pytest.param("graphs", "launched one by one", "no_graphs", marks=pytest.mark.exhaustive),
    ],
)
def test_a_wrong_value_stops_training_and_the_advised_switch_avoids_it(
    fault, family, switch, new_gpu
):
    if fault == "attention":
        need_fused_attention()
    write_job(train={"steps": 1, "dtype": "bf16" if fault in ("attention", "graphs") else "f32"})
    for _ in range(2):  # a failure is not cached as a pass
        options = new_gpu(spoils=fault)
        message = failure("train", "job.yaml", "--out", "run", status=1, **options)
        assert "fails its self-test" in message
        assert family in message
        assert "--device cpu" in message
        assert not Path("run").exists()
    if switch:
        assert f"LOCKSTEP_DEBUG={switch}" in message
        train("run", **new_gpu(switch, spoils=fault))


def test_a_failed_doctor_withdraws_a_pass_and_eval_tests_the_gpu_too(new_gpu):
    write_job(train={"steps": 1, "dtype": "f32"})
    train("run", **new_gpu())
    assert "fails its self-test" in lockstep("doctor", status=1, **new_gpu(spoils="matmul")).stderr
    message = failure("eval", "run/latest.h5", status=1, **new_gpu(spoils="matmul"))
    assert "fails its self-test" in message
