"""Render the templates, with a content security policy that allows only our own scripts and styles."""

import base64
import hashlib
import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from latentwatch.core.results import page_query
from latentwatch.service.ui import figures, words
from latentwatch.service.ui.model import MonitorView

_MOST_LISTED = 200  # incidents


@dataclass(frozen=True, slots=True)
class Page:
    html: str
    policy: str  # for the Content-Security-Policy header


@dataclass(frozen=True, slots=True)
class Library:
    source: str
    digest: str
    style_ids: list[str]  # of the style sheets that it adds to a page unless it finds them there


@cache
def plotting_library() -> Library:
    """Load plotly.js from the installed Python package."""
    source = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return Library(source, _digest(source), re.findall(r'getElementById\("([0-9a-f]{64})"\)', source))


def fleet_page(monitors: Sequence[dict[str, Any]], warnings: Sequence[str]) -> Page:
    """Render the list of monitors, the most urgent first. Each is given as its status, with a `headline` added."""
    ordered = sorted(monitors, key=lambda one: (words.urgency(one["state"]), one["name"]))
    return _live("fleet", monitors=ordered, warnings=warnings, counts=Counter(one["state"] for one in ordered))


def monitor_page(view: MonitorView) -> Page:
    return _live("monitor", view=view, library=plotting_library())


def notice_page(title: str, text: str) -> Page:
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
        "plural": words.plural,
        "tone": words.tone,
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
