"""The pages lead where they say, and the index leaves none out."""

import re

import pytest

import latentwatch
from support import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    return [
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.+)", prose(page))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_has_its_file_and_its_heading(page):
    assert [(path, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {path for path, _ in links(index)} == {index}


def test_every_path_that_the_architecture_names_exists():
    paths = re.findall(r"`([\w/]+/[\w.]*)`", prose(DOCS / "architecture.md"))
    assert [
        path for path in paths if not any((root / path).exists() for root in (ROOT, ROOT / "app/latentwatch"))
    ] == []


def test_every_page_that_the_code_names_exists():
    sources = (path for folder in ("app", "benchmarks", "client") for path in (ROOT / folder).rglob("*.py"))
    named = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("CHANGELOG.md", r"## (\d\S+)"),
        ("client/pyproject.toml", r'version = "(.+)"'),
        ("docker/chart/Chart.yaml", r"appVersion: (.+)"),
        ("docs/kubernetes.md", r'tag: "(.+)"'),
    ],
)
def test_the_version_is_the_same_everywhere(path, pattern):
    assert re.search(pattern, (ROOT / path).read_text())[1] == latentwatch.__version__
