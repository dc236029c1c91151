"""The paths, links and anchors in README.md and docs/ lead to something that exists."""

import re

import pytest

from rig import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = [".ci", "configs", "control", "core", "dataplane", "docs", "tests"]
SOURCE_SUFFIXES = (".c", ".h", ".py", ".mk", ".md", "/")
# Text that ends like a source path but names something that is created later.
RUNTIME_PATHS = {"appendonlydir/", "build/peers/"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    """Returns the page without its fenced code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def source_paths(text):
    """Yields each word in backticks that starts in a source folder or ends like a source file."""
    for span in re.findall(r"`([^`]+)`", text):
        for word in span.split():
            if re.fullmatch(r"(\.ci/|\w)[\w.*{},/-]*", word) and word not in RUNTIME_PATHS and (
                    word.endswith(SOURCE_SUFFIXES) or
                    "/" in word and word.split("/")[0] in SOURCE_FOLDERS):
                yield word


def exists(path):
    """A path may be a glob with {a,b} and the placeholder NAME. One that does not start in a
    source folder may be relative to any folder in them."""
    if choice := re.search(r"{(.*?)}", path):
        return all(exists(path.replace(choice[0], each, 1)) for each in choice[1].split(","))
    pattern = path.replace("NAME", "*")
    if any(ROOT.glob(pattern)):
        return True
    return path.split("/")[0] not in SOURCE_FOLDERS and any(
        any((ROOT / folder).rglob(pattern)) for folder in SOURCE_FOLDERS)


def anchors(page):
    """Returns the anchors that GitHub gives the page's headings."""
    found = set()
    for heading in re.findall(r"^#+ +(.*)", prose(page), re.MULTILINE):
        anchor = base = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{base}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not re.match(r"[a-z]+:", link) and (
                not target.exists() or anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@each_page
def test_source_paths_exist(page):
    assert [path for path in source_paths(prose(page)) if not exists(path)] == []


@each_page
def test_relative_links_and_anchors_exist(page):
    assert broken_links(page) == []


def test_stale_paths_and_links_are_detected(tmp_path):
    text = "`core/absent.c`, `absent/`, `run tests/{e2e,absent}`, `core/*/log.c`, `rig/`, `GET`"
    assert [path for path in source_paths(text) if not exists(path)] == [
        "core/absent.c", "absent/", "tests/{e2e,absent}"]
    page = tmp_path / "page.md"
    page.write_text("# It's `here`\n[a](#its-here) [b](page.md#absent) [c](absent.md)\n")
    assert broken_links(page) == ["page.md#absent", "absent.md"]
