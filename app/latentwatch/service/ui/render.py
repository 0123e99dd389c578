"""Render the templates, with a content security policy that allows only our own scripts and styles."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from markupsafe import Markup

from latentwatch.alarms.silences import incident_columns
from latentwatch.core.plurals import plural
from latentwatch.core.quality import ERRORS, write_value
from latentwatch.core.wording import shorten
from latentwatch.service.store.chart_data import PERIOD_SECONDS, POINTS_IN_RING
from latentwatch.service.store.monitor import HISTORY_WINDOWS
from latentwatch.service.ui import figures, history_figures, incidents, presenter, quality, timeline, words
from latentwatch.service.ui.fleet import Fleet
from latentwatch.service.ui.model import MonitorView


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


def fleet_page(fleet: Fleet, warnings: Sequence[str], service_url: str) -> Page:
    """Render the list of monitors."""
    return _live("fleet", fleet=fleet, warnings=warnings, service_url=service_url)


def monitor_page(view: MonitorView, query: Mapping[str, Any]) -> Page:
    """Render the live page of one monitor, or of one of its columns. Its links start from the address's `query`."""
    template = "column" if "column" in query else "monitor"
    return _live(template, view=view, library=plotting_library(), query=query)


def broken_page(name: str, cause: str, service_url: str) -> Page:
    """Render the page of a monitor that is not served, with the commands that can repair it."""
    return _live("broken", name=name, cause=words.sentence(cause), service_url=service_url)


def notice_page(title: str, text: str, *, refreshes: bool = True) -> Page:
    """Render a page that has only a message."""
    return _live("notice", title=title, text=text, refreshes=refreshes)


def report(view: MonitorView) -> str:
    """Render a report as one file that needs no network."""
    library = plotting_library()
    policy = _policy(f"'sha256-{library.digest}'")
    return _templates().get_template("monitor.html").render(view=view, library=library, live=False, policy=policy)


def _live(template: str, **context: Any) -> Page:
    html = _templates().get_template(f"{template}.html").render(live=True, now=time.time(), **context)
    return Page(html, _policy("'self'") + "; connect-src 'self'; frame-ancestors 'none'")


def _link(query: Mapping[str, Any] | None = None, **changes: Any) -> str:
    """Return a query string with some parameters changed. One that is set to None is left out."""
    return "?" + urlencode(
        {name: value for name, value in {**(query or {}), **changes}.items() if value is not None}, doseq=True
    )


def _policy(library: str) -> str:
    # Plotly adds an empty style sheet, and fills it through the DOM.
    styles = f"'sha256-{_digest(_static('page.css'))}' 'sha256-{_digest('')}'"
    scripts = f"'sha256-{_digest(_static('page.js'))}' {library}"
    rest = "img-src data:; base-uri 'none'; form-action 'self'"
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
        "shorten": shorten,
        "columns": incident_columns,
        "base64": _base64,
        "count": "{:,}".format,
        "json": lambda figure: msgspec.json.encode(figure).decode(),
    }
    environment.globals |= {
        "style": Markup(_static("page.css")),
        "script": Markup(_static("page.js")),
        "link": _link,
        "command": words.command,
        "count_incidents": words.count_incidents,
        "incidents": incidents,
        "pending_change": presenter.pending_change,
        "history_charts": history_figures.history_charts,
        "quality": quality,
        "quality_figure": history_figures.quality_figure,
        "write_value": write_value,
        "lower_is_better": ERRORS,
        "comparison_figure": figures.comparison_figure,
        "cells": timeline.CELLS,
        "periods": PERIOD_SECONDS,
        "windows_kept": HISTORY_WINDOWS,
        "windows_shown": POINTS_IN_RING,
    }
    return environment
