"""Where parameters start: in a file, or drawn from a distribution."""

import math

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    examples,
    failure,
    parameters,
    sets,
    train,
    write_hdf5,
    write_job,
)

INIT = ["--init", "init.h5"]


def start(*words, out="run", **options):
    train(out, "--stop-at-step", 0, *words, **options)
    return parameters(out)


def write_init(arrays):
    write_hdf5("init.h5", {f"parameters/{name}": array for name, array in arrays.items()})


@pytest.fixture
def hidden():
    """The parameters of the job's first layer, which init.h5 holds."""
    write_job()
    arrays = {"hidden.weight": np.arange(30.0).reshape(6, 5), "hidden.bias": np.arange(6.0)}
    write_init(arrays)
    return arrays


def test_checkpoint_gives_its_parameters_but_not_its_step():
    write_job()
    train("trained")
    assert_same_bits(start("--init", "trained/latest.h5"), parameters("trained"))


def test_types_are_converted_and_unused_parameters_must_be_named(hidden):
    head = {"head.weight": np.full((3, 6), 0.5, "f2"), "head.bias": np.array([1, -2, 3], ">i4")}
    write_init(hidden | head | {"spare.weight": np.ones(2), "mask": np.tri(3)})
    assert "does not use: spare.weight." in failure("train", "job.yaml", *INIT)
    start(*INIT, "--init-unused", "spare")
    assert_same_bits(parameters("run"), {k: v.astype("f8") for k, v in (hidden | head).items()})


@pytest.mark.usefixtures("hidden")
def test_missing_parameters_are_refused_by_name():
    message = failure("train", "job.yaml", *INIT)
    assert "head.weight, head.bias" in message
    assert "--init-partial" in message


@pytest.mark.parametrize("allow", [["--init-partial"], sets("layers.1.reinit=true")])
def test_missing_parameters_may_be_initialized(hidden, allow):
    assert_same_bits(start(*INIT, *allow), start(out="drawn") | hidden)


def test_wrong_shape_is_refused_unless_its_layer_says_reinit(hidden):
    write_init(hidden | {"head.weight": np.ones((10, 6)), "head.bias": np.ones(10)})
    message = failure("train", "job.yaml", *INIT, "--init-partial")
    assert "head.weight has shape [10, 6], but the model needs [3, 6]" in message
    assert_same_bits(start(*INIT, *sets("layers.1.reinit=true")), start(out="drawn") | hidden)


@pytest.mark.parametrize("partial", [[], ["--init-partial"]])
@pytest.mark.parametrize(
    ("arrays", "words"),
    [({"x": [1]}, "has no parameters under /parameters"), ({"parameters/x": [1]}, "1 others: x")],
)
def test_a_file_that_matches_nothing_is_refused(arrays, words, partial):
    write_job()
    write_hdf5("init.h5", arrays)
    message = failure("train", "job.yaml", *INIT, *partial)
    assert words in message
    assert "--init-partial" not in message


def test_names_that_have_slipped_are_blamed_before_shapes():
    write_job(layers=[{"type": "dense", "units": n, "bias": False} for n in (4, 6, 3)])
    write_init(
        {"0.weight": np.ones((4, 5)), "2.weight": np.ones((6, 4)), "4.weight": np.ones((3, 6))}
    )
    assert "4.weight. If those are meant, give each layer the file's `name:`" in failure(
        "train", "job.yaml", *INIT
    )


def test_reinit_passes_over_the_second_name_of_a_shared_weight():
    a = {"type": "dense", "name": "a", "units": 5}
    write_job(layers=[a, a | {"name": "b", "share": "a.weight", "reinit": True}])
    write_init({"a.bias": np.ones(5), "b.weight": np.ones((5, 5))})
    assert_same_bits(start(*INIT, "--init-partial"), start(out="drawn") | {"a.bias": np.ones(5)})


def uniform(low, high):
    return lambda x: np.clip((x - low) / (high - low), 0, 1)


def within(bound):
    return uniform(-bound, bound)


def normal(std):
    return np.vectorize(lambda x: (1 + math.erf(x / std / math.sqrt(2))) / 2)


def assert_drawn_from(values, cdf):
    """Kolmogorov and Smirnov's test, which one seed in a million would fail."""
    ranks = (np.arange(values.size) + 0.5) / values.size
    assert np.abs(cdf(np.sort(values, axis=None)) - ranks).max() < 2.7 / math.sqrt(values.size)


FAN_IN, FAN_OUT = 120, 600


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ({"type": "dense", "units": FAN_OUT}, (FAN_IN,)),
        ({"type": "conv2d", "channels": FAN_OUT // 6, "kernel": [2, 3]}, (2, 3, FAN_IN // 6)),
    ],
    ids=["dense", "conv2d"],
)
@pytest.mark.parametrize(
    ("init", "cdf"),
    [
        ("null", within(FAN_IN**-0.5)),
        ("xavier_uniform", within((6 / (FAN_IN + FAN_OUT)) ** 0.5)),
        ("xavier_normal", normal((2 / (FAN_IN + FAN_OUT)) ** 0.5)),
        ("he_uniform", within((6 / FAN_IN) ** 0.5)),
        ("he_normal", normal((2 / FAN_IN) ** 0.5)),
        ("{type: normal, std: 3}", normal(3)),
        ("{type: uniform, low: 1, high: 4}", uniform(1, 4)),
    ],
)
def test_weights_follow_their_distribution(layer, shape, init, cdf):
    write_job(examples(4, shape=shape), layers=[layer, "flatten"])
    assert_drawn_from(start(*sets(f"layers.0.init={init}"))["0.weight"], cdf)


def test_defaults_beside_the_weights_and_zeros():
    wide, last = {"type": "dense", "units": 5000}, {"type": "dense", "units": 3, "init": "zeros"}
    write_job(layers=[wide, "batch_norm", last])
    drawn = start()
    assert_drawn_from(drawn.pop("0.bias"), within(5**-0.5))
    del drawn["0.weight"]
    assert {name: set(array.flat) for name, array in drawn.items()} == {
        **{name: {1} for name in ("1.weight", "1.running_var")},
        **{name: {0} for name in ("1.bias", "1.running_mean", "2.weight", "2.bias")},
    }


def test_draws_differ_by_seed_and_layer_but_not_by_ranks():
    write_job(examples(4, shape=(100,)), layers=[{"type": "dense", "units": 100, "repeat": 2}])
    drawn, reseeded = start(), start(*sets("train.seed=1"), out="reseeded")
    weights = [drawn["0.0.weight"], drawn["0.1.weight"], reseeded["0.0.weight"]]
    assert np.abs(np.corrcoef(np.reshape(weights, (3, -1))) - np.eye(3)).max() < 0.05  # 5 sigma
    assert_same_bits(start(out="three", ranks=3), drawn)
