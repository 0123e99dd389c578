"""A real browser, and checks of how a page looks in it."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

OFFLINE = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"

expect.set_options(timeout=60_000)

# This follows the definition of contrast in WCAG 2. A text's background is that of its nearest opaque ancestor.
_FAINT_TEXTS = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value / 255 <= 0.04045 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (element) => {
    const colour = channels(getComputedStyle(element).backgroundColor);
    return colour[3] === 0 ? behind(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("main *:not(svg *)")].filter(hasText).filter((element) => {
    const ratio = light(channels(getComputedStyle(element).color)) / light(behind(element));
    return !(Math.max(ratio, 1 / ratio) >= 4.5);
  }).map((element) => element.outerHTML);
}"""
_OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll(".card, .fleet td")]
  .filter((one) => one.scrollWidth > one.clientWidth + 1).map((one) => one.outerHTML.slice(0, 80))"""


@contextmanager
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome") or "chromium"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        yield browser


@contextmanager
def open_page(browser, login, admin):
    """`complaints` must end up empty: it gathers console errors, alert boxes and requests to anywhere else.

    Those requests are stopped in the browser. A prompt is answered with the `admin` token.
    """
    with browser.new_context(http_credentials={"username": "", "password": login}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.complaints = complaints = []
        ours = "http://127.0.0.1:", "file:", "data:"
        page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.route(lambda url: not url.startswith(ours), lambda one: (complaints.append(one.request.url), one.abort()))
        page.on(
            "dialog", lambda box: box.accept(admin) if box.type == "prompt" else (complaints.append(box), box.dismiss())
        )
        yield page
    assert complaints == []


def excuse(page, *words):
    """Drop the complaints that have one of these words, such as the status of a request that was meant to fail."""
    page.complaints[:] = [one for one in page.complaints if not any(word in str(one) for word in words)]


def check_looks(page):
    """All text is readable in both themes, and nothing is too wide from a phone to a laptop."""
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(_FAINT_TEXTS) == []
    for width in 360, 768, 1024, 1280:
        page.set_viewport_size({"width": width, "height": 720})
        page.wait_for_function(f"() => !({_OVERFLOWING})().length")  # Charts take a moment to shrink.
