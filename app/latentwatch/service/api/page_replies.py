"""Answer a browser with a rendered page."""

from collections.abc import Mapping

from starlette.responses import HTMLResponse

from latentwatch.service.ui import render

SAFE_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "same-origin"}

_LOG_IN = "Load this page again, and log in with any user name and with a read token as the password."


def page_reply(page: render.Page, status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    """Return a page with its content security policy."""
    own = {"content-security-policy": page.policy, "cache-control": "no-store"}
    return HTMLResponse(page.html, status, {**SAFE_HEADERS, **own, **(headers or {})})


def login_reply(challenge: Mapping[str, str], *, has_token: bool) -> HTMLResponse:
    """Ask for a login. The status is 401 even for a token with too few rights, or a browser would not ask again."""
    title = "That token can only send rows" if has_token else "This page needs a valid token"
    return page_reply(render.notice_page(title, _LOG_IN, refreshes=False), 401, challenge)
