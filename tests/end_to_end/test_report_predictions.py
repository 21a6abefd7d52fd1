"""What `report` draws of regressions and fields. Most models just pass a field on, so that a
test knows the prediction. The pictures are read back from a browser."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import lockstep, read_hdf5, sets, train, write_job
from reports import HOSTILE, drawn, report

MSE = {"type": "mse", "target": "y"}
SCATTER = "svg[aria-label='Predicted against true']"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def start(data, *words, layers=("identity",), losses=(MSE,), **sections):
    """A run whose prediction is its field x."""
    write_job(data, layers=list(layers), losses=list(losses), metrics=[], **sections)
    train("run", "--stop-at-step", 0, *words)


def pixels(page, title):
    read = "[e.height, e.width, ...e.getContext('2d').getImageData(0, 0, e.width, e.height).data]"
    ((height, width, *values),) = page.each(f"canvas[aria-label^={title}]", read)
    return np.reshape(values, (height, width, 4))


def hover(page, row, column):
    """The lines of the tip over that cell of the first picture."""
    box, (height, width, _) = page.box("canvas"), pixels(page, "Truth").shape
    x, y = (column + 0.5) / width * box["width"], (row + 0.5) / height * box["height"]
    page.mouse("Moved", box["x"] + x, box["y"] + y)
    return page.each(".tip > div", "e.lastChild.textContent")


def assert_shows(page, row, column, predicted, truth):
    got = [float(text.replace(",", "")) for text in hover(page, row, column)[1:]]
    assert got == pytest.approx([predicted, truth, predicted - truth], rel=6e-3, abs=1e-4)


@pytest.mark.parametrize("way", ["undone", "left", "second", "key"])
def test_a_regression_is_in_the_units_of_its_named_columns(browser, rng, way):
    x = rng.normal(size=(40, 2))
    y = [100, -5] + [20, 0.5] * (x + 0.3 * rng.normal(size=(40, 2)))
    layers = [{"name": "truth", "type": "standardize", "input": "y"}]
    layers += [{"name": "guess", "type": "identity", "input": "x"}]
    layers += [{"type": "unstandardize", "of": "truth"}] if way == "undone" else []
    losses = [{"type": "mse", "input": "guess", "target": "truth"}]
    losses = [{"type": "mean", "input": "guess"}] * (way == "second") + losses
    if way == "key":
        layers, losses = ["identity"], [MSE | {"standardize": True}]
    write_job({"x": x, "y": y}, layers=layers, losses=losses, metrics=[])
    for name in ("train.h5", "validation.h5"):
        with h5py.File(name, "a") as file:
            file["y"].attrs["columns"] = ["mass", HOSTILE]
    train("run", "--stop-at-step", 0)
    report("run")
    page = browser.open()
    predicted = x * y.std(axis=0) + y.mean(axis=0)
    for column, name in enumerate(["mass", HOSTILE]):
        page.choose("column", column)
        truth, guess = y[:, column], predicted[:, column]
        errors, order, near = guess - truth, np.argsort(truth), {"atol": np.ptp(truth) / 1000}
        got = drawn(page, SCATTER, ".point")
        assert f"true {name}" in page.each(f"{SCATTER} text")
        np.testing.assert_allclose(np.sort(got[:, 0]), truth[order], **near)
        np.testing.assert_allclose(np.sort(got[:, 1] - got[:, 0]), np.sort(errors), **near)
        got = drawn(page, "svg[aria-label=Residuals]", ".point")
        np.testing.assert_allclose(
            np.sort(got, axis=0), np.sort(np.c_[guess, errors], axis=0), **near
        )
        assert sum(int(text.split()[0]) for text in page.each(".bin title")) == 40
        rows = page.each(".head tbody tr", "[...e.cells].map(c => c.textContent)")
        scores = [np.sqrt(np.mean(errors**2)), np.abs(errors).mean(), errors.mean()]
        scores.append(1 - np.mean(errors**2) / truth.var())
        assert rows[column][0] == name
        assert list(map(float, rows[column][1:])) == pytest.approx(scores, rel=1e-3)
        assert [int(row[0]) for row in rows[2:]] == list(np.argsort(-np.abs(errors))[:5])
    assert page.each("main img") == []


def test_log_rates_become_counts():
    start(
        {"x": np.log([[2.0], [5.0]]), "y": np.array([[1.0], [7.0]])},
        losses=[MSE | {"type": "poisson"}],
    )
    (column,) = report("run")[0]["heads"][0]["columns"]
    assert sorted(zip(column["truth"], column["errors"], strict=True)) == [(1, 1), (7, -2)]


def test_a_sample_spans_the_set_and_is_the_same_on_any_ranks():
    x = np.arange(5000.0)[:, None]
    write_job(
        {"x": x / 5000, "y": x}, layers=[{"type": "dense", "units": 1}], losses=[MSE], metrics=[]
    )
    train("run", *sets("train.steps=2", "train.dtype=f32"))
    (head,) = report("run")[0]["heads"]
    page = Path("page.html").read_bytes()
    report("run", ranks=3)
    assert Path("page.html").read_bytes() == page
    assert head["indices"] == head["columns"][0]["truth"]
    assert len(set(head["indices"])) == 2000
    assert np.histogram(head["indices"], 5, (0, 5000))[0].min() > 350
    lockstep("predict", "run/best.h5", "--output", "out.h5")
    want = (read_hdf5("out.h5")["output"] - x)[head["indices"], 0]
    assert head["columns"][0]["errors"] == pytest.approx(want, rel=1e-5)


def test_an_image_with_channels_and_land(browser, rng):
    y = rng.normal(size=(5, 6, 9, 2))
    x = y + rng.normal(size=y.shape) * np.reshape([0.3, 9, 0.01, 1, 3], (5, 1, 1, 1))
    y[:, 1, 2] = np.nan
    start({"x": x, "y": y}, losses=[MSE | {"ignore_nan": True}])
    report("run")
    page = browser.open()
    labels = page.each("[aria-label=example] option", "e.text.split(',')[0]")
    assert labels == ["lowest error: index 2", "median error: index 3", "highest error: index 1"]
    assert_shows(page, 4, 7, x[3, 4, 7, 0], y[3, 4, 7, 0])
    page.choose("example", 2)
    page.choose("channel", 1)
    truth, error = y[1, ..., 1], (x - y)[1, ..., 1]
    assert_shows(page, 4, 7, x[1, 4, 7, 1], truth[4, 7])
    assert hover(page, 1, 2) == ["at [1, 2]", "no truth"]
    for title in ("Prediction", "Truth", "Error"):
        np.testing.assert_array_equal(pixels(page, title)[..., 3] == 0, np.isnan(truth))
    colours = pixels(page, "Truth").reshape(-1, 4)
    assert list(colours[np.nanargmin(truth)]) == [0x44, 0x01, 0x54, 255]
    assert list(colours[np.nanargmax(truth)]) == [0xFD, 0xE7, 0x25, 255]
    red, _, blue, _ = np.moveaxis(pixels(page, "Error"), -1, 0)
    np.testing.assert_array_equal((red > blue)[abs(error) > 1], error[abs(error) > 1] > 0)
    bars = page.each(".colour-bar span", "+e.textContent.replace(/[≤≥]/, '')")
    largest = np.nanmax(abs(error))
    want = [np.nanmin(truth), np.nanmax(truth), -largest, largest]
    assert [bars[i] for i in (3, 5, 6, 8)] == pytest.approx(want, rel=6e-3)
    page.click(".head input")  # row 0 at the bottom
    assert hover(page, 0, 3)[0] == "at [5, 3]"


def test_a_volume_is_cut_inside(browser, rng):
    x, y = rng.normal(size=(2, 1, 8, 5, 20))
    start({"x": x, "y": y})
    report("run")
    page = browser.open()
    assert page.each("[aria-label='first axis'] option") == [f"index {i} of 8" for i in (2, 4, 6)]
    assert_shows(page, 3, 17, x[0, 4, 3, 17], y[0, 4, 3, 17])
    page.choose("first axis", 2)
    assert_shows(page, 3, 17, x[0, 6, 3, 17], y[0, 6, 3, 17])


def test_a_rollout_of_profiles_has_its_steps(browser, rng):
    x, y = rng.normal(size=(1, 30, 1)), rng.normal(size=(1, 7, 30, 1))
    rollout = {"type": "rollout", "block": "step", "steps": 7, "input": "x"}
    start(
        {"x": x, "y": y}, layers=[rollout], blocks={"step": {"layers": [{"formula": "input + 1"}]}}
    )
    report("run")
    page = browser.open()
    assert page.each("[aria-label=step] option") == [f"{i} of 7" for i in (1, 3, 5, 7)]
    page.choose("step", 1)
    chart = "svg[aria-label='Prediction and truth']"
    for label, want in {"truth": y[0, 2], "prediction": x[0] + 3}.items():
        got = drawn(page, chart, f"[aria-label={label}] .line")
        np.testing.assert_allclose(got, np.c_[range(30), want], atol=0.01)
    steps = np.arange(1, 8)
    errors = np.sqrt(np.mean((x + steps[:, None, None] - y[0]) ** 2, axis=(1, 2)))
    got = drawn(page, "svg[aria-label^='Error by step']", ".line")
    np.testing.assert_allclose(got, np.c_[steps, errors], atol=0.01)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_segmentation_shows_classes(browser, rng, loss):
    classes = 3 if loss == "cross_entropy" else 1
    x, y = rng.normal(size=(1, 4, 7, classes)), rng.integers(max(classes, 2), size=(1, 4, 7))
    chosen = x[0].argmax(axis=-1) if classes > 1 else (x[0, ..., 0] > 0) * 1
    y[0, 0, 0] = -100 if classes > 1 else 0
    layers = [{"type": "identity", "activation": "leaky_relu"}, "scale"]  # it keeps their order
    start({"x": x, "y": y}, layers=layers, losses=[{"type": loss, "target": "y"}])
    report("run")
    page = browser.open()
    counts = y[0] >= 0
    palette = page.each(".head .swatch", "e.style.color.match(/\\d+/g).map(Number)")
    for title, want in {"Prediction": chosen, "Truth": y[0]}.items():
        got = pixels(page, title)
        np.testing.assert_array_equal(got[..., 3] > 0, counts)
        np.testing.assert_array_equal(got[counts][:, :3], np.array(palette)[want[counts]])
    wrong = (chosen != y[0])[counts]
    np.testing.assert_array_equal(pixels(page, "Error")[counts][:, 1] < 99, wrong)
    assert page.each(".head td")[1] == f"{1 - wrong.mean():.3f}"


def test_a_prediction_that_is_not_finite_is_shown_as_such(browser):
    x = np.ones((3, 8, 8, 1))
    x[1, 2, 5] = -1
    start({"x": x, "y": np.ones_like(x)}, layers=[{"formula": "log(x)"}])
    report("run")
    page = browser.open()
    page.choose("example", 2)
    assert list(pixels(page, "Prediction")[2, 5]) == [255, 0, 255, 255]
    assert page.each(".head .note") == ["1 of the predictions drawn here are NaN or infinite."]


def test_large_fields_make_a_page_of_bounded_size(browser):
    y = np.broadcast_to(np.arange(1100, dtype="f4")[:, None], (3, 600, 1100, 2))
    start({"x": np.zeros(y.shape, "u1"), "y": y}, *sets("train.batch_size=1", "train.dtype=f32"))
    report("run")
    assert Path("page.html").stat().st_size < 3.5e6
    page = browser.open()
    assert pixels(page, "Truth").shape == (200, 367, 4)
    place, predicted, truth, error = hover(page, 7, 200)  # a cell is smaller than a pixel
    assert float(truth) == pytest.approx(600, abs=6)
    assert (place.split()[-1], predicted, error) == (f"{truth}]", "0", f"-{truth}")


def test_the_page_says_why_it_has_no_predictions():
    start({"x": np.eye(2), "y": np.eye(2)}, *sets("data.validation=null"))
    (run,) = report("run")
    assert run["heads"] == []
    assert "no validation set" in run["gaps"][0]
