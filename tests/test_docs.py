"""The links and paths in the docs lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FOLDERS = "program|hardware|verifier|synthesis|server|tilewright|tests|examples|benchmarks|docs"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each relative link."""
    for file, anchor in re.findall(r"\]\(([^():#\s]*)(?:#([^)]+))?\)", prose(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def expanded(path):
    """`a/{b,c}.py` stands for two paths."""
    if braces := re.fullmatch(r"(.*)\{(.*)\}(.*)", path):
        return [braces[1] + name + braces[3] for name in braces[2].split(",")]
    return [path]


@each_page
def test_links_and_anchors_resolve(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


@each_page
def test_paths_in_backticks_exist(page):
    named = re.findall(rf"`(?:python )?((?:{FOLDERS})/[^`\s]*)", prose(page))
    paths = [path for one in named if "NAME" not in one for path in expanded(one)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} <= linked


@pytest.mark.parametrize("suffix", ["py", "toml", "yml", "html"])
def test_pages_that_the_source_names_exist(suffix):
    files = [file for folder in FOLDERS.split("|") for file in ROOT.glob(f"{folder}/**/*.{suffix}")]
    for file in [*files, *ROOT.glob(f"*.{suffix}")]:
        for path in re.findall(r"(?<![\w/])docs/[\w./-]*\w", file.read_text("utf-8")):
            assert (ROOT / path).exists(), file
