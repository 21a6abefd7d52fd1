"""Writes expected.json: outputs, targets, and what scikit-learn makes of them. The tests read that
file, so only this script needs scikit-learn."""

import json
from pathlib import Path

import numpy as np
import sklearn
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.feature_selection import r_regression

ROWS = 41
rng = np.random.default_rng(0)


def decisions(truth, said, weight, average):
    options = {"sample_weight": weight, "average": average, "zero_division": 0}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, said, **options)
    accuracy = np.average((truth == said).reshape(len(truth), -1).mean(axis=1), weights=weight)
    scores = {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1}
    return scores | {"iou": metrics.jaccard_score(truth, said, **options)}


def overlaps(truth, said, weight, labels=None):
    """A class that neither occurs nor is predicted has none."""
    each = metrics.jaccard_score(
        truth, said, labels=labels, sample_weight=weight, average=None, zero_division=0
    ).tolist()
    for i, label in enumerate(() if labels is None else labels):
        each[i] = each[i] if label in truth or label in said else None
    return {"iou_per_class": each}


def areas(name, hot, scores, weight):
    each = [
        metrics.roc_auc_score(own, score, sample_weight=weight) if own.any() else None
        for own, score in zip(hot.T, scores.T, strict=True)
    ]
    return {name: np.mean([area for area in each if area is not None]), f"{name}_per_class": each}


def ranks(hot, chances, weight):
    binned = np.floor(chances * 7)
    return areas("roc_auc", hot, chances, weight) | areas("binned_auc", hot, binned, weight)


def classes(x, y, weight):
    labels, said, chances = np.arange(x.shape[1]), x.argmax(axis=1), softmax(x, axis=1)
    options = {"labels": labels, "sample_weight": weight}
    return {
        **decisions(y, said, weight, "macro"),
        **overlaps(y, said, weight, labels),
        **ranks(y[:, None] == labels, chances, weight),
        "top_k_accuracy": metrics.top_k_accuracy_score(y, x, k=2, **options),
        "confusion": metrics.confusion_matrix(y, said, **options),
        "perplexity": np.exp(metrics.log_loss(y, chances, **options)),
    }


def binary(x, y, weight):
    return {
        **decisions(y, x[:, 0] > 0, weight, "binary"),
        **overlaps(y, x[:, 0] > 0, weight, [1]),
        **ranks(y[:, None], expit(x), weight),
        "confusion": metrics.confusion_matrix(y, x[:, 0] > 0, sample_weight=weight),
        "perplexity": np.exp(metrics.log_loss(y, expit(x[:, 0]), sample_weight=weight)),
    }


def labels(x, y, weight):
    return {
        **decisions(y, x > 0, weight, "macro"),
        **overlaps(y, x > 0, weight),
        **ranks(y, expit(x), weight),
        "confusion": metrics.multilabel_confusion_matrix(y, x > 0, sample_weight=weight),
    }


def regression(x, y, weight):
    options = {"sample_weight": weight, "multioutput": "raw_values"}
    x_copies, y_copies = (np.repeat(a - a[0], weight, axis=0).T for a in (x, y))
    each = {
        "mse": metrics.mean_squared_error(y, x, **options),
        "mae": metrics.mean_absolute_error(y, x, **options),
        "rmse": metrics.root_mean_squared_error(y, x, **options),
        "r2": np.where(np.ptp(y, axis=0) > 0, metrics.r2_score(y, x, **options), np.nan),
        "pearson": [
            r_regression(a[:, None], b, force_finite=False)[0]
            for a, b in zip(x_copies, y_copies, strict=True)
        ],
    }
    means = {name: np.nanmean(values) for name, values in each.items()}
    return means | {
        f"{name}_per_column": [None if np.isnan(value) else value for value in values]
        for name, values in each.items()
    }


def case(loss, judge, x, y):
    """Once as it is, and once with whole-numbered weights and some rows masked."""
    weight, real = rng.integers(1, 4, ROWS), rng.random(ROWS) < 0.8
    return {
        "loss": loss,
        "data": {"x": x, "y": y, "weight": weight, "real": real},
        "plain": judge(x, y, np.ones(ROWS, int)),
        "weighted": judge(x[real], y[real], weight[real]),
    }


# Few distinct rows, so that scores tie within rows and between them. Class 3 is never the truth,
# and class 4 is never the choice either.
logits = np.c_[
    rng.integers(-2, 3, (9, 4)) + rng.random((9, 1)).round(1), -3 - rng.random(9).round(2)
]
logits = logits[rng.integers(0, 9, ROWS)]
bits = rng.integers(0, 2, (ROWS, 3)) * [1, 1, 0]  # the last label never occurs
halves = (rng.integers(-3, 3, (ROWS, 3)) + bits) / 2

# A plain column, one far from zero, a constant target, a constant output, and a constant hit.
targets = rng.normal(size=(ROWS, 5)).round(2) * [1, 1, 0, 1, 0] + [0, 1e7, 0.25, 0, 0.5]
outputs = (targets + rng.normal(size=(ROWS, 5)).round(2)) * [1, 1, 1, 0, 0] + [0, 0, 0, 0.3, 0.5]

cases = {
    "classes": case("cross_entropy", classes, logits, rng.integers(0, 3, ROWS)),
    "binary": case("binary_cross_entropy", binary, halves[:, :1], bits[:, 0]),
    "labels": case("binary_cross_entropy", labels, halves, bits),
    "regression": case("mse", regression, outputs, targets),
}
text = json.dumps(
    {"scikit-learn": sklearn.__version__, "cases": cases}, default=lambda a: a.tolist()
)
Path(__file__).with_name("expected.json").write_text(text + "\n")
