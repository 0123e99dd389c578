"""Say, after a fit, how the user's model was understood."""

from latentwatch.core.quality import write_values
from latentwatch.core.wording import shorten
from latentwatch.detection.quality.model import QualityModel

_LISTED = 5


def describe_model(model: QualityModel) -> tuple[str, ...]:
    """Return the sentences of the fit's report that are about the model."""
    facts, lines = model.facts, []
    strongest = sorted(facts.dependence.items(), key=lambda item: -item[1])[:_LISTED]
    if listed := ", ".join(f"{shorten(name)} ({share:.0%})" for name, share in strongest if share >= 0.01):
        lines.append(f"The prediction depends most on {listed}; the inputs explain {facts.explained:.0%} of it.")
    if model.estimator is None:
        return (*lines, "With a label, each verdict would also estimate the model's quality.")
    task = model.estimator.task
    kind = "a regression" if task.kind == "regression" else f"a classifier of {len(task.classes)} classes"
    if task.kind == "binary":
        kind = f"a classifier whose positive class is {shorten(task.classes[1])!r}"
        kind += "" if task.decision else f", from a score of {task.threshold:g} up"
    return (f"The model is {kind}. On {task.rows:,} labelled rows it has {write_values(task.reference)}.", *lines)
