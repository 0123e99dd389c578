"""Render the templates, with a content security policy that allows only our own scripts and styles."""

import base64
import hashlib
import math
import re
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from latentwatch.core.plurals import plural
from latentwatch.core.results import page_query
from latentwatch.service.status import MonitorStatus
from latentwatch.service.ui import figures, presenter, words
from latentwatch.service.ui.model import MonitorView

_MOST_LISTED = 200  # The most incidents in a table. It was chosen by hand, to keep a report quick to open.


@dataclass(frozen=True, slots=True)
class Page:
    """A rendered page, and the value of its Content-Security-Policy header."""

    html: str
    policy: str


@dataclass(frozen=True, slots=True)
class Library:
    """The source of plotly.js, its digest, and the ids of the style sheets that it adds unless a page has them."""

    source: str
    digest: str
    style_ids: list[str]


@cache
def plotting_library() -> Library:
    """Load plotly.js from the installed Python package.

    Plotly has no public way to leave out the style sheet of its maps, which the content security policy would refuse.
    Its id is therefore read from the minified source. pyproject.toml bounds plotly's version, and
    tests/unit/service/ui/test_render.py checks that the id is found.
    """
    source = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return Library(source, _digest(source), re.findall(r'getElementById\("([0-9a-f]{64})"\)', source))


def fleet_page(statuses: Sequence[MonitorStatus], broken: Mapping[str, str], warnings: Sequence[str]) -> Page:
    """Render the list of monitors, the most urgent first. `broken` says why each unserved monitor is not served."""
    rows: list[tuple[str, str, str, MonitorStatus | None]]
    rows = [(status.name, status.state, presenter.headline(status), status) for status in statuses]
    rows += [(name, "broken", words.sentence(reason), None) for name, reason in broken.items()]
    warned = {status.name for status in statuses if status.incident and status.incident.severity == "warning"}
    rows.sort(key=lambda row: (words.urgency(row[1]), row[0] in warned, row[0]))
    return _live("fleet", rows=rows, warnings=warnings, counts=Counter(state for _, state, *_ in rows))


def monitor_page(view: MonitorView) -> Page:
    """Render the live page of one monitor."""
    return _live("monitor", view=view, library=plotting_library())


def notice_page(title: str, text: str) -> Page:
    """Render a page that has only a message."""
    return _live("notice", title=title, text=text)


def report(view: MonitorView) -> str:
    """Render a report as one file that needs no network."""
    library = plotting_library()
    policy = _policy(f"'sha256-{library.digest}'")
    return _templates().get_template("monitor.html").render(view=view, library=library, live=False, policy=policy)


def _live(template: str, **context: Any) -> Page:
    html = _templates().get_template(f"{template}.html").render(live=True, now=time.time(), **context)
    return Page(html, _policy("'self'") + "; connect-src 'self'; frame-ancestors 'none'")


def _policy(library: str) -> str:
    # Plotly adds an empty style sheet, and fills it through the DOM.
    styles = f"'sha256-{_digest(_static('page.css'))}' 'sha256-{_digest('')}'"
    scripts = f"'sha256-{_digest(_static('page.js'))}' {library}"
    rest = "img-src data:; base-uri 'none'; form-action 'none'"
    return f"default-src 'none'; script-src {scripts}; style-src {styles}; {rest}"


@cache
def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def _digest(text: str) -> str:
    return _base64(hashlib.sha256(text.encode()).digest())


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "ago": words.ago,
        "clock": words.clock,
        "plural": plural,
        "tone": words.tone,
        "shell_quote": shlex.quote,
        "base64": _base64,
        "count": "{:,}".format,
        "json": lambda figure: msgspec.json.encode(figure).decode(),
        "threshold": lambda alpha: -math.log10(alpha),
    }
    environment.globals |= {
        "style": Markup(_static("page.css")),
        "script": Markup(_static("page.js")),
        "link": page_query,
        "score_figure": figures.score_figure,
        "comparison_figure": figures.comparison_figure,
        "most_listed": _MOST_LISTED,
    }
    return environment
