"""Run in NannyML's environment: `quality_nannyml.py DATA FOLDER [--time] CASE...` trains each case's model.

It writes the reference and the streams with the model's output, their true metrics by scikit-learn, and the estimates
of NannyML's CBPE or DLE with its default settings. With `--time`, it only prints NannyML's seconds for a window.
"""

import json
import os
import sys
import timeit
import warnings
from pathlib import Path

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # Otherwise NannyML reports each call to its makers.
sys.path.insert(0, str(Path(__file__).parent))

import nannyml
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, metrics
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from quality_pairs import CASES, REGRESSIONS, WINDOW, make_stream, read_table, split

FOREST = {"n_estimators": 40, "min_samples_leaf": 5, "max_features": "sqrt", "random_state": 0}
MODELS = {  # Each has a classifier and a regressor.
    "linear": (linear_model.LogisticRegression(max_iter=300), linear_model.Ridge()),
    "forest": (ensemble.RandomForestClassifier(**FOREST), ensemble.RandomForestRegressor(**FOREST)),
    "boosted": (
        ensemble.HistGradientBoostingClassifier(random_state=0),
        ensemble.HistGradientBoostingRegressor(random_state=0),
    ),
}


def with_outputs(case, training, others, inputs):
    """Return the other rows with the model's "prediction" and, for a classifier, its scores."""
    if case.model == "shipped":
        return others.assign(score=others.shipped, prediction=(others.shipped >= 0.5).astype(int))
    table = pd.get_dummies(pd.concat([training, others])[inputs]).to_numpy(float)
    model = make_pipeline(SimpleImputer(), StandardScaler(), MODELS[case.model][case.table in REGRESSIONS])
    model.fit(table[: len(training)], training.label)
    others = others.assign(prediction=model.predict(table[len(training) :]))
    if case.table in REGRESSIONS:
        return others
    scores = model.predict_proba(table[len(training) :]).T
    if len(scores) == 2:
        return others.assign(score=scores[1], prediction=(scores[1] >= 0.5).astype(int))
    return others.assign(**{f"score_{name}": own for name, own in zip(model.classes_, scores, strict=True)})


def true_metrics(rows, case):
    label, prediction = rows.label.to_numpy(), rows.prediction.to_numpy()
    if case.table in REGRESSIONS:
        return {
            "mae": metrics.mean_absolute_error(label, prediction),
            "rmse": metrics.root_mean_squared_error(label, prediction),
        }
    scores = {1: rows.score} if "score" in rows else {n[6:]: rows[n] for n in rows if n.startswith("score_")}
    areas = [metrics.roc_auc_score(label == name, own) for name, own in scores.items()]
    return {
        "accuracy": metrics.accuracy_score(label, prediction),
        "roc_auc": np.nanmean(areas),
        "f1": metrics.f1_score(label, prediction, average="binary" if "score" in rows else "macro"),
    }


def fit_peer(reference, case, window):
    """Return a function that gives NannyML's estimates for the windows of some rows."""
    names = {"y_pred": "prediction", "y_true": "label", "chunk_size": window}
    classes = {name[6:]: name for name in reference if name.startswith("score_")}
    if case.table in REGRESSIONS:
        inputs = [name for name in reference if name not in ("label", "prediction")]
        peer = nannyml.DLE(inputs, metrics=["mae", "rmse"], hyperparameters={"verbose": -1, "n_jobs": 1}, **names)
    else:
        kind = "classification_" + ("multiclass" if classes else "binary")
        peer = nannyml.CBPE(["accuracy", "roc_auc", "f1"], classes or "score", problem_type=kind, **names)
    fitted = peer.fit(reference.copy()).result

    def estimate(rows):
        peer.result = fitted  # Otherwise it keeps the results of every earlier call.
        return peer.estimate(rows.drop(columns="label"))

    return estimate


def prepare(data, folder, case):
    training, reference, rest = split(read_table(data, case.table), case)
    inputs = [name for name in reference if name not in ("label", "shipped")]
    streams = {kind: make_stream(rest, inputs, kind) for kind in case.streams}
    rows = with_outputs(case, training, pd.concat({"reference": reference, "rest": rest[:100_000], **streams}), inputs)
    rows = rows.drop(columns="shipped", errors="ignore")
    parts = {name: rows.loc[name].reset_index(drop=True) for name in ("reference", "rest", *streams)}
    reference = parts["reference"]
    draws = pd.DataFrame(true_metrics(reference.sample(WINDOW, replace=True, random_state=i), case) for i in range(100))
    answers = {"reference": true_metrics(reference, case), "standard_errors": draws.std().to_dict()}
    estimate = fit_peer(reference, case, WINDOW)
    for name, part in parts.items():
        part.to_parquet(folder / f"{case.name}.{name}.parquet")
        if name in streams:
            table = estimate(part).filter(period="analysis").to_df()
            windows = (part[start : start + WINDOW] for start in range(0, len(part), WINDOW))
            answers[name] = {
                "true": pd.DataFrame(true_metrics(window, case) for window in windows).to_dict("list"),
                "nannyml": {metric: table[metric, "value"].tolist() for metric in answers["reference"]},
            }
    (folder / f"{case.name}.json").write_text(json.dumps(answers))


def seconds_for_a_window(folder, case, window=256):
    """Return the time for one window by itself, and for each of many in one call."""
    reference, live = (pd.read_parquet(folder / f"{case.name}.{name}.parquet") for name in ("reference", "tilted"))
    estimate = fit_peer(reference[: 20 * window], case, window)
    return [
        min(timeit.repeat(lambda count=count: estimate(live[: count * window]), number=1, repeat=3)) / count
        for count in (1, 64)
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    for case in (case for case in CASES if case.name in sys.argv[3:]):
        if "--time" in sys.argv:
            print(json.dumps(seconds_for_a_window(Path(sys.argv[2]), case)), file=replies, flush=True)
        else:
            prepare(Path(sys.argv[1]), Path(sys.argv[2]), case)
