"""Choose the findings that best say what happened to a text, a photo or a long vector."""

from collections.abc import Iterable

from latentwatch.core.findings import CONTENT, Finding

UNUSABLE = "missing", "empty", "zero", "unreadable"  # A cell with one of these has nothing that could be compared.
# These name a cause by themselves. A cause also makes rows unfamiliar, and moves groups and measures.
PLAIN_CAUSES = *UNUSABLE, "cut", "script", "foreign"

# These were chosen by hand, so that a message names the cause and not its side effects.
_WEIGHTS = {**dict.fromkeys(PLAIN_CAUSES, 2.0), "script": 2.2, "distant": 0.5, "shrunk": 0.7}
_LEAST_SHARE, _MOST = 0.6, 3


def content_weight(finding: Finding) -> float:
    """Return how well a finding about content says what happened. It is 0 for a finding of any other kind."""
    symptom = finding.subject.symptom
    return finding.effect * _WEIGHTS.get(symptom, 1.0) if symptom in CONTENT or symptom == "missing" else 0.0


def is_side_effect(finding: Finding) -> bool:
    """Tell whether any other change in the same text, photo or vector can cause this finding.

    Foreign texts are often in several scripts, and the rarer of those show only later.
    """
    symptom = finding.subject.symptom
    return symptom == "script" or (symptom in CONTENT and symptom not in PLAIN_CAUSES)


def clearest_content(findings: Iterable[Finding]) -> list[Finding]:
    """Return the few findings of one column that are worth telling, the clearest first."""
    ranked = sorted(findings, key=content_weight, reverse=True)
    return [one for one in ranked[:_MOST] if content_weight(one) >= _LEAST_SHARE * content_weight(ranked[0])]
