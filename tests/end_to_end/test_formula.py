"""The formula layer in a job: its names, parameters, masks, indices, draws, errors and lints."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import (
    BINARY,
    assert_same_bits,
    evaluate,
    failure,
    launched,
    lockstep,
    logged,
    parameters,
    read_hdf5,
    result,
    train,
    write_hdf5,
    write_job,
)
from onnx_models import assert_agrees

RANDOM = np.random.default_rng(0)
DATA = {
    "x": RANDOM.normal(size=(12, 4, 3)),
    "i": RANDOM.integers(0, 4, size=(12, 4)).astype("u1"),
    "n": RANDOM.integers(1, 5, size=12),
}
HEAD = {"name": "head", "type": "dense", "units": 1, "input": "x"}


def write(*layers, data=DATA, loss="head", train=(), **sections):
    """Each string is a formula."""
    layers = [{"formula": layer} if isinstance(layer, str) else layer for layer in layers]
    sections = {"losses": [{"type": "mse", "input": loss, "target": 1}], "metrics": []} | sections
    write_job(data, layers=[HEAD, *layers], train={"epochs": 1, **dict(train)}, **sections)


def predict(*words, **options):
    Path("output.h5").unlink(missing_ok=True)
    lockstep("predict", "run/latest.h5", "--output", "output.h5", *words, **options)
    return read_hdf5("output.h5")


def output_of(*layers, **options):
    write(*layers, **options)
    train("run")
    return predict()["output"]


def error_of(*layers, **options):
    write(*layers, **options)
    return failure("summary", "job.yaml")


def test_names_are_found_from_the_inside_out():
    block = {
        "args": {"k": 2, "f": "abs", "axes": [1, 0], "keep": True, "low": -np.inf},
        "layers": [
            {"name": "x", "formula": "maximum(input, $low) + 1"},  # hides the field
            {"formula": "$k ** 2 * $f(transpose(x, $axes)) + sum(x, keepdims=$keep)  # $none"},
        ],
    }
    y = output_of(
        {"name": "norm", "formula": "2 * x"},
        {"name": "b", "type": "block", "k": -3},
        {"name": "twice", "formula": "_.T + norm(norm)", "repeat": 2},
        {"formula": "π = pi\nx = x.T + inner.T\n\nx + twice * π", "inputs": {"inner": "b.x"}},
        blocks={"block": block},
    )
    x = DATA["x"].transpose(0, 2, 1)
    inner, norm = 2 * x + 1, np.sqrt(np.square(2 * x).sum((1, 2), keepdims=True))
    b = 9 * abs(inner) + inner.sum((1, 2), keepdims=True)
    np.testing.assert_allclose(y, x + inner + (b + 2 * norm) * np.pi, 1e-13)


def test_parameters_start_train_and_freeze_as_told():
    own = {
        "w": {"shape": [100, 100]},
        "one": {"shape": 3, "init": "ones"},
        "ice": {"shape": [1], "init": {"type": "constant", "value": -2.5}, "frozen": True},
    }
    write({"name": "f", "formula": "x * one * ice + mean(w)", "parameters": own}, loss="f")
    train("run", "--stop-at-step", 0)
    start = parameters("run")
    assert start["f.w"].std() == pytest.approx(0.02, rel=0.05)
    assert (list(start["f.one"]), list(start["f.ice"])) == ([1, 1, 1], [-2.5])
    train("run")
    end = parameters("run")
    assert [key for key in own if (start[f"f.{key}"] != end[f"f.{key}"]).any()] == ["w", "one"]


def test_masked_steps_read_as_zero_or_as_padding():
    write(
        {"name": "a", "type": "mask", "inputs": ["x", "n"]},
        {"name": "j", "type": "mask", "inputs": ["i", "n"]},
        {"name": "kept", "formula": "a + 1", "mask": "keep"},
        {"formula": "[a[:, 0], j, mask(kept), mask(x), scatter(x[:, 0], j, 4)]", "mask": "drop"},
    )
    train("run")
    got, x, real = predict(), DATA["x"][..., 0], np.arange(4) < DATA["n"][:, None]
    j = np.where(real, DATA["i"].astype(int), -1)
    sums = ((j[..., None] == np.arange(4)) * x[..., None]).sum(1)
    np.testing.assert_allclose(got["output"], np.stack([x * real, j, real, x**0, sums], 1), 1e-14)
    lockstep("export", "run/latest.h5", "--output", "model.onnx")
    assert_agrees("model.onnx", DATA, got)


def test_derivative_by_bytes_and_by_a_parameter_is_each_examples_own():
    own = {"w": {"shape": [4], "init": "ones"}}
    y = output_of(
        {"name": "u", "formula": "i ** 3"},
        {"formula": "j = i\ngrad(u, j) + grad(sin(w * x[:, 0]), w)", "parameters": own},
    )
    x = DATA["x"][..., 0]
    np.testing.assert_allclose(y, 3.0 * DATA["i"] ** 2 + x * np.cos(x), 1e-14)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("take(x[:3], i)", "holds the index 3, but field 'i' must hold whole numbers from 0 to 2"),
        ("scatter(x, i - 2, 4)", "holds the index -2, but layer 'f' takes whole numbers from 0"),
        ("one_hot(i / 2, 4)", "holds the index [01].5"),
    ],
)
def test_an_index_out_of_range_is_refused_before_the_first_step(formula, words):
    write({"name": "f", "formula": f"sum({formula}) * head"}, loss="f")
    assert re.search(words, failure("train", "job.yaml", "--out", "run"))
    assert not Path("run/latest.h5").exists()


def test_an_index_that_goes_out_of_range_later_stops_the_run():
    own = {"w": {"shape": [1], "init": "zeros"}}
    layer = {"name": "f", "formula": "take(x, floor(1000 * abs(w))) + w", "parameters": own}
    write(layer, loss="f")
    assert "finite" in lockstep("train", "job.yaml", "--out", "run", status=1).stderr


def test_draws_are_new_for_each_example_call_and_step_but_repeat_in_prediction():
    draws = "[normal([500]), normal([500]), uniform([500]), randint(3, [500])]"
    settings = {"epochs": 3, "batch_size": 12, "micro_batch_size": 3, "shuffle": False}
    write(
        {"name": "drawn", "formula": "mean(normal([9])) + 0 * head"},
        draws,
        loss="drawn",
        train=settings,
    )
    train("run")
    assert len(set(logged("run", "loss"))) == 3
    assert len(set(logged("run", "loss", "validation"))) == 1
    assert evaluate("run/latest.h5")["loss"] == pytest.approx(
        logged("run", "loss", "validation")[0]
    )
    y = predict()["output"]
    assert len(np.unique(y[:, :3])) == y[:, :3].size
    assert y.mean((0, 2)) == pytest.approx([0, 0, 1 / 2, 1], abs=0.04)
    assert y.var((0, 2)) == pytest.approx([1, 1, 1 / 12, 2 / 3], rel=0.06)
    assert set(y[:, 3].flat) == {0, 1, 2}
    np.testing.assert_array_equal(predict(ranks=3)["output"], y)
    message = failure("export", "run/latest.h5", "--output", "model.onnx")
    assert "depends on the random draws of layer '2'" in message


def test_draws_in_prediction_do_not_depend_on_the_batch_size():
    whole = output_of("normal([2])", train={"batch_size": 12})
    shutil.rmtree("run")
    np.testing.assert_array_equal(output_of("normal([2])", train={"batch_size": 5}), whole)


def test_a_rollout_has_new_draws_and_derivatives_at_each_step():
    step = {
        "layers": [
            {"name": "e", "formula": "sum(input ** 2)"},
            {"formula": "grad(e, input) / 2 + take(normal([4, 3]), i)"},
        ]
    }
    y = output_of(
        {"type": "rollout", "block": "step", "steps": 6, "input": "x"}, blocks={"step": step}
    )
    moves = np.diff(y, axis=1, prepend=DATA["x"][:, None])
    assert len(np.unique(moves[:, :, 0].round(9))) == moves[:, :, 0].size
    assert moves.std() == pytest.approx(1, abs=0.15)
    same = DATA["i"][:, 0] == DATA["i"][:, 1]
    np.testing.assert_allclose(moves[same, :, 0], moves[same, :, 1], 1e-9)


def test_bitwise_training_is_the_same_on_three_ranks():
    text = "e = scatter(tanh(take(x, i) @ w + normal([3])), i, 4, 'max'); grad(e * head, x) + e"
    layer = {"name": "f", "formula": text, "parameters": {"w": {"shape": [3, 3]}}}
    write(layer, loss="f", train={"bitwise": True, "micro_batch_size": 2, "dtype": "f32"})
    train("one")
    train("three", ranks=3)
    assert_same_bits(result("three"), result("one"))


def test_an_error_shows_the_line_with_a_caret_and_the_shapes():
    write({"name": "f", "formula": "é = x[0]\n# a comment\nsin(é) + x[:, 0]"})
    assert lockstep("summary", "job.yaml", status=2).stderr.endswith(
        "layer 'f': line 3, column 8: add of an array [3] and an array [4]: "
        "the shapes do not broadcast\n"
        "    sin(é) + x[:, 0]\n"
        "           ^\n"
    )


ERRORS = {
    "haed + 1": "column 1: no field, earlier layer, parameter or earlier line has the name 'haed'; "
    "did you mean 'head'?",
    "1 + sigmod(x)": "column 5: there is no function 'sigmod'; did you mean 'sigmoid'?",
    "sum(x, axes=0)": "sum(x, axis=None, keepdims=False) has no other argument called 'axes'",
    "scatter(x, i)": "needs 'size'",
    "pad(x, 1, 'warp')": "did you mean 'wrap'?",
    "sum(x, 2)": "sum of an array [4, 3] and 2: there is no axis 2",
    "x[:, :, 0]": "without the batch's axis",
    "x[4]": "the index 4 lies outside an axis of size 4",
    "x[i]": "use take",
    "take(x, [0, -2])": "the index -2 is out of range",
    "x @ x": "matmul of an array [4, 3] and an array [4, 3]",
    "x > 0 & x < 1": "comparisons cannot be chained",
    "x ^ 2": "a power is `a ** b`",
    "(x + 1": "expected `,` or `)` before the end",
    "x\nx + 1": "line 1, column 1: this line has no effect",
    "x * 10 ** 30": "does not fit in a 64-bit integer",
    "x[2:2]": "the output [0, 3] is empty",
    "grad(head, i)": "does not depend on the second",
    "grad(detach(head), x)": "does not depend on the second",
    "grad(head, x[0])": "grad differentiates by a name",
    "(" * 101 + "x" + ")" * 101: "nested more than 100 deep",
    "x" + " + 1" * 16384: "at most 65536 bytes",
    "a = [1, 1]\n" + "a = a + a\n" * 40 + "a": "too large",
    "a = tanh(x)\n" + "a = grad(a, x)\n" * 40 + "a": "too large",
}


@pytest.mark.parametrize("formula", ERRORS, ids=lambda text: text[:20])
def test_a_bad_formula_is_refused(formula):
    assert ERRORS[formula] in error_of(formula)


@pytest.mark.exhaustive
def test_a_formula_at_the_limits_is_taken():
    y = output_of("(" * 99 + "n" + ")" * 99 + " + 1" * 16000)
    np.testing.assert_array_equal(y[:, 0], DATA["n"] + 16000)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"formula": "_ + 1"}, "its input 'a' is masked, so it needs `mask: keep`"),
        ({"formula": "a[1:]", "mask": "keep"}, "the steps of its input [4, 3], not [3, 3]"),
        ({"formula": "x", "parameters": {"w": {"shape": 1}}}, "never uses the parameter 'w'"),
        ({"formula": "w", "parameters": {"w": {"size": 1}}}, "unknown key 'size'"),
        ({"formula": "h", "inputs": {"h": "haed"}}, "did you mean 'head'?"),
        ({"formula": "x", "inputs": []}, "'inputs' is an empty list"),
        ({"formla": "x"}, "needs a 'type' or a 'formula'"),
    ],
)
def test_bad_keys_are_refused(layer, words):
    assert words in error_of({"name": "a", "type": "mask", "inputs": ["x", "n"]}, layer)


def lint(layers, data, losses):
    """The error, or nothing."""
    job = f"data: {{train: {data}}}\nlayers: [{layers}]\nlosses: [{losses}]\n"
    Path("job.yaml").write_text(job + "train: {batch_size: 4, steps: 1, optimizer: sgd}")
    with launched("summary", "job.yaml") as process:
        return process.communicate()[1].decode().partition("error: ")[2]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x[:2] * 2", ""),
        ("x[1::2] * 2", "has the column 'y', which is the target"),
        ("x[:2] + x[3]", "has the column 'y', which is the target"),
        ("concatenate([x[:2], one_hot(x[2], 2), [x[2] == 1]])", ""),
        ("x[::2] * 2", "layer 'f' would take their numbers for quantities"),
        ("x[:3]", "layer '1' would take their numbers for quantities"),
    ],
)
def test_lints_follow_a_column_through_a_formula(formula, words):
    Path("t.csv").write_text("a,b,kind,y\n" + "1,2,cat,3\n4,5,dog,7\n" * 4)
    subprocess.run(
        [BINARY, "import", "csv", "t.csv", "--to", "t.h5:/t", "--label", "kind"], check=True
    )
    data = "{x: 't.h5:/t', y: {source: 't.h5:/t', columns: [y]}}"
    layers = f"{{name: f, formula: '{formula}'}}, {{type: dense, units: 1}}"
    message = lint(layers, data, "{type: mse, target: y}")
    assert words in message if words else not message


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("softmax(concatenate([_[..., :1], _ @ ones([2, 1])], -1))", ""),
        ("transpose(_, [1, 0, 2])", "it is unclear whether 'y' must move"),
        ("_ + x", "moves one of its inputs, but not 'x'"),
    ],
)
def test_targets_move_with_a_flip_unless_a_formula_hides_how(formula, words):
    write_hdf5("d.h5", {"x": np.ones((4, 3, 3, 2))})
    layers = f"{{type: random_flip, axis: 0}}, scale, {{formula: '{formula}'}}"
    message = lint(layers, "{x: 'd.h5:/x', y: 'd.h5:/x'}", "{type: mse, target: y}")
    assert words in message if words else not message


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("conv(x, ones([2, 5]))", "1 to 3 axes of positions"),
        ("conv(x[:, None], x[None, None])", "the same for all examples"),
        ("conv(x[:, None], ones([2, 3, 2]))", "does not fit the channels"),
        ("conv(x[:, None], ones([2, 1, 2]), stride=0)", "'stride' must be from 1"),
        ("conv(x[:, None], ones([2, 1, 2]), groups=0)", "'groups' must be from 1"),
        ("conv(x[:, None], ones([2, 1, 2]), padding=[1, 1])", "one for each axis"),
        ("conv(x[:, None], ones([2, 1, 6]))", "conv of an array [5, 1]"),
        ("argmax(x[:0])", "no values to choose from"),
        ("argsort(x[0])", "argsort of an array []"),
    ],
)
def test_bad_arguments_of_conv_and_of_sorting_are_refused(formula, message):
    write_job(layers=[{"formula": formula}])
    assert message in failure("train", "job.yaml")
