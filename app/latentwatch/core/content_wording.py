"""Put the findings about text, photos and long vectors into words. No text of the traffic is ever among them."""

from latentwatch.core.digits import write_numbers, write_shares
from latentwatch.core.findings import Finding

_OF_ROWS = {
    "empty": "are empty",
    "zero": "are all zeros",
    "unreadable": "hold a file that cannot be read",
    "foreign": "seem to be in another language",
    "unfamiliar": "are unlike the reference",
    "distant": "are only loosely like the reference",
}
# For each measure: the words for a low value, those for a high value, and how its figure is written.
_MEASURES = {
    "length": ("texts are unusually short", "texts are unusually long", "{} characters"),
    "norm": ("vectors have an unusually small norm", "vectors have an unusually large norm", "{}"),
    "brightness": ("photos are unusually dark", "photos are unusually bright", "brightness {}"),
    "contrast": ("photos have unusually little contrast", "photos have unusually much contrast", "contrast {}"),
    "sharpness": ("photos are blurred", "photos are unusually sharp or noisy", "sharpness {}"),
    "red": ("photos have unusually little red", "photos have unusually much red", "red − green {}"),
    "blue": ("photos have unusually little blue", "photos have unusually much blue", "blue − green {}"),
    "size": ("photos are unusually small", "photos are unusually large", "{} pixels a side"),
    "aspect": ("photos are unusually tall", "photos are unusually wide", "width / height {}"),
}


def content_phrase(finding: Finding) -> str:
    """Say what happened to a content column, without its name, such as "10% of rows are empty (usually 0%)"."""
    symptom, value = finding.subject.symptom, finding.subject.value or ""
    expected, observed = finding.expected or 0.0, finding.observed
    if observed is None:
        return "has changed"
    if symptom == "cut":
        return f"many texts have exactly {observed:,.0f} characters, as if they were cut off"
    if symptom in ("below", "above"):
        *changes, figure = _MEASURES[value]
        old, new = write_numbers(*(round(one) if value in ("length", "size") else one for one in (expected, observed)))
        return f"more {changes[symptom == 'above']} ({figure.format(new)}, where {old} is usual)"
    old, new = write_shares(expected, observed)
    if symptom in ("grown", "shrunk"):
        group = f"group {value} of similar rows" if value.isdecimal() else f"the group of texts about {value!r}"
        if not observed:
            return f"{group} has vanished (it was {old} of rows)"
        return f"{group} has {'grown' if symptom == 'grown' else 'shrunk'} from {old} to {new} of rows"
    what = {"no": "have no letters"}.get(value, f"are in {value} script") if symptom == "script" else _OF_ROWS[symptom]
    return f"{new} of rows {what} (usually {old})"
