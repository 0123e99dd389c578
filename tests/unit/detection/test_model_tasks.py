"""Predictions and labels as people have them, and the errors for what is ambiguous."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

from latentwatch.core.errors import BadInput
from latentwatch.data.sources import batch_from
from latentwatch.fit_options import FitOptions
from support.scored import loans, quality_of

LOANS = loans(400, seed=0)[["income", "score", "repaid"]]
ACCURACY = ((LOANS.score >= 0.5) == LOANS.repaid).mean()
WORDS = LOANS.repaid.map({0: "bad", 1: "good"})


def animals(rows=400):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(rows, 3))
    labels = np.array(["dog", "cat", "emu"])[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    return pd.DataFrame({"size": logits[:, 0], "animal": labels}), logits


ANIMALS, LOGITS = animals()
GUESSES = np.array(["dog", "cat", "emu"])[LOGITS.argmax(1)]
CHANCES = softmax(LOGITS, 1)


def check(rows, prediction, label, accuracy, **options):
    """Fit, and check the reference's accuracy and that the estimate for the same rows is near it."""
    model = quality_of(rows, prediction, label, **options)
    estimate = model.estimate([batch_from(model.schema, rows.drop(columns=label))])[0]["accuracy"]
    assert estimate.reference == pytest.approx(accuracy)
    assert estimate.low < accuracy < estimate.high
    return model.estimator.task


@pytest.mark.parametrize(
    ("changes", "prediction", "positive"),
    [
        ({"repaid": LOANS.repaid.astype(bool)}, "score", "1"),
        ({"repaid": WORDS}, "SCORE", "good"),
        ({"repaid": WORDS.where(LOANS.index % 7 > 0, WORDS.str.upper())}, "score", "good"),
        ({"repaid": 2 * LOANS.repaid - 1.0}, "score", "1"),
        ({"score": 1 - LOANS.score}, "score", "0"),
        ({"score": logit(LOANS.score.clip(1e-9, 1 - 1e-9))}, "score", "1"),
        ({"score": LOANS.score >= 0.5}, "score", "1"),
        ({"score": np.where(LOANS.score >= 0.5, "good", "bad"), "repaid": WORDS}, "score", None),
        ({"score": [[1 - one, one] for one in LOANS.score]}, "score", "1"),
        ({"p_0": 1 - LOANS.score, "p_1": LOANS.score}, ["p_1", "p_0"], "1"),
        ({"decision": (LOANS.score >= 0.5).astype(int), "score": LOANS.score**3}, ["score", "decision"], "1"),
    ],
)
def test_a_binary_model_is_read_in_any_usual_form(changes, prediction, positive):
    task = check(LOANS.assign(**changes), prediction, "repaid", ACCURACY)

    assert task.kind == "binary"
    assert positive in (None, task.classes[1])


def test_a_threshold_is_given_or_is_the_most_accurate_one_for_points():
    assert check(LOANS, "score", "repaid", ((LOANS.score >= 0.9) == LOANS.repaid).mean(), threshold=0.9)
    points = (300 + 500 * LOANS.score).round()
    best = max(((points >= cut) == LOANS.repaid).mean() for cut in points)
    assert 300 < check(LOANS.assign(score=points), "score", "repaid", best).threshold < 800


@pytest.mark.parametrize(("blank", "missing"), [(None, ()), ("N/A", ()), (-1, ["repaid=-1"])])
def test_rows_without_a_label_or_a_score_are_left_out(blank, missing):
    rows = LOANS.assign(repaid=LOANS.repaid.astype(object).where(LOANS.index >= 100, blank))
    rows.loc[390:, "score"] = np.nan
    right = ((LOANS.score >= 0.5) == LOANS.repaid)[100:390]

    assert check(rows, "score", "repaid", right.mean(), missing=missing).rows == 290


@pytest.mark.parametrize(
    "columns",
    [
        {"p_dog": CHANCES[:, 0], "p_cat": CHANCES[:, 1], "p_emu": CHANCES[:, 2]},
        {"a": LOGITS[:, 2], "b": LOGITS[:, 0], "c": LOGITS[:, 1]},
        {"scores": list(CHANCES)},
        {"guess": GUESSES},
        {"guess": GUESSES, "confidence": CHANCES.max(1)},
    ],
    ids=["named", "unnamed logits", "vector", "class", "class and confidence"],
)
def test_a_multiclass_model_is_read_in_any_usual_form(columns):
    task = check(ANIMALS.assign(**columns), list(columns), "animal", (ANIMALS.animal == GUESSES).mean())

    assert ("roc_auc" in task.reference) == ("guess" not in columns)
    assert task.read_labels(["Cat", None, "yak"]).tolist() == pytest.approx(
        [task.classes.index("cat"), np.nan, -1], nan_ok=True
    )


def test_a_class_that_has_no_score_is_always_wrong():
    rows = ANIMALS.assign(p_dog=CHANCES[:, 0], p_cat=CHANCES[:, 1], p_emu=CHANCES[:, 2])
    rows.loc[:19, "animal"] = "yak"

    assert check(rows, ["p_dog", "p_cat", "p_emu"], "animal", (rows.animal == GUESSES).mean()).classes[-1] == "yak"


@pytest.mark.parametrize("form", ["{:.4f}", "${:.4f}"])
def test_a_regression_has_errors_in_the_units_of_its_label(form):
    rows = LOANS.assign(price=(20 + LOANS.income + LOANS.score).map(form.format), score=20 + LOANS.income)

    assert quality_of(rows, label="price").estimator.task.reference == pytest.approx(
        {"mae": LOANS.score.mean(), "rmse": np.sqrt((LOANS.score**2).mean())}, abs=1e-4
    )


STARS = LOANS.assign(repaid=LOANS.index % 5, score=LOANS.index // 2 % 5)
RANDOM = np.random.default_rng(1).random((3, 400))


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (LOANS, {"prediction": "scor"}, "prediction= names 'scor', but the columns are"),
        (LOANS, {"label": "paid"}, "label= names 'paid'"),
        (LOANS, {"label": "score"}, "both the prediction and the label"),
        (LOANS, {"ignore": ["score"]}, "a prediction must be monitored"),
        (LOANS[:60], {}, "60 rows have both a label and a prediction"),
        (LOANS.assign(repaid=1), {}, "every label is '1'"),
        (LOANS.assign(repaid=LOANS.index < 3), {}, "only 3 rows have the label '1'"),
        (LOANS.assign(repaid=WORDS, score=RANDOM[0]), {}, "cannot tell whether a high 'score' means"),
        (LOANS.assign(repaid=WORDS, score=np.where(LOANS.score > 0.5, "Y", "N")), {}, "not among the labels"),
        (LOANS.assign(repaid=WORDS.where(LOANS.index > 9, "pending")), {}, "3 classes .* give it to missing="),
        (LOANS.assign(repaid=LOANS.repaid.where(LOANS.index > 9, -1)), {}, "3 whole numbers .* give it to missing="),
        (LOANS.assign(repaid=LOANS.income.astype(object).where(LOANS.index != 7, "soon")), {}, "expected a number"),
        (STARS, {}, "If they are classes, give types="),
        (STARS, {"types": {"repaid": "number"}, "threshold": 2}, "threshold= is only for a binary model"),
        (
            ANIMALS.assign(a=RANDOM[0], b=RANDOM[1]),
            {"prediction": ["a", "b"], "label": "animal"},
            "name each score after its class",
        ),
    ],
)
def test_what_is_ambiguous_or_unusable_is_refused_with_the_reason(rows, options, words):
    with pytest.raises(BadInput, match=words):
        quality_of(rows, **options)


@pytest.mark.parametrize(("declared", "kind"), [("number", "regression"), ("category", "multiclass")])
def test_the_type_of_the_label_settles_whole_numbers(declared, kind):
    assert quality_of(STARS, types={"repaid": declared}).estimator.task.kind == kind


@pytest.mark.parametrize("options", [{"label": "y"}, {"prediction": "p", "threshold": 0.5}])
def test_an_option_that_needs_another_is_refused(options):
    with pytest.raises(BadInput, match="needs"):
        FitOptions(**options)


def test_a_later_label_that_is_neither_class_is_refused_with_its_row():
    with pytest.raises(BadInput, match="row 1, column 'repaid': expected '0' or '1', got 'maybe'"):
        quality_of(LOANS).estimator.task.read_labels([True, "maybe"])


@pytest.mark.parametrize("prediction", [["score"], ["score", "debt"]])
def test_free_text_as_the_label_is_refused_without_quoting_it(prediction):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"score": rng.random(300), "debt": rng.random(300), "age": rng.normal(size=300)})
    rows["note"] = [f"my secret number is {number}" for number in range(300)]
    with pytest.raises(BadInput, match="free text") as refusal:
        quality_of(rows, prediction=prediction, label="note")
    assert "secret" not in str(refusal.value)
