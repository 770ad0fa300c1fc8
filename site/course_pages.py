"""Makes a site of files that are written to be read in a repository.

It adds the table of contents, and links each term that a lesson defines to the glossary.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

from docutils import nodes

GLOSSARY = "docs/glossary"
_LAST_OF_THE_CORE = "notebooks/09~"
_REDIRECT = '<!doctype html><meta http-equiv="refresh" content="0; url=README.html">'


def _names(term: str) -> list[str]:
    return [name.strip("` ") for name in term.split(",")]


def _anchor(term: str) -> str:
    return "term-" + re.sub(r"\W+", "-", _names(term)[0].lower())


@cache
def _entries(root: Path) -> dict[str, tuple[str, str]]:
    """The anchor and the meaning of each name in the glossary's table."""
    text = (root / f"{GLOSSARY}.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \| (.+?) \| \[\d\d\]", text, flags=re.MULTILINE)
    return {n.lower(): (_anchor(term), meaning) for term, meaning in rows for n in _names(term)}


def add_contents(app: Any, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    lessons = sorted(name for name in app.env.found_docs if re.match(r"notebooks/\d", name))
    parts = {
        "The course": ["notebooks/contents"],
        "The core": [name for name in lessons if name < _LAST_OF_THE_CORE],
        "Electives": [name for name in lessons if name > _LAST_OF_THE_CORE],
        "Manual": re.findall(r"^\| \[.*?\]\((docs/\w+)\.md\)", source[0], flags=re.MULTILINE),
    }
    for caption, pages in parts.items():
        source[0] += "\n".join(
            ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
        )


def link_terms(app: Any, tree: Any, page: str) -> None:
    if page == GLOSSARY:
        for body in tree.findall(nodes.tbody):
            for row in body.children:
                row[0][0].insert(0, nodes.target(ids=[_anchor(row[0].astext())]))
    if not page.startswith("notebooks/"):
        return
    entries, glossary = _entries(app.srcdir), app.builder.get_relative_uri(page, GLOSSARY)
    for bold in list(tree.findall(nodes.strong)):
        name = bold.astext().lower()
        forms = name, name.removesuffix("s"), name.removesuffix("es")
        if found := next((entries[form] for form in forms if form in entries), None):
            link = nodes.reference(refuri=f"{glossary}#{found[0]}", reftitle=found[1])
            link["classes"].append("glossary")
            link += bold.deepcopy()
            bold.replace_self(link)


def add_index(app: Any, failure: Exception | None) -> None:
    if failure is None:
        (app.outdir / "index.html").write_text(_REDIRECT)


def setup(app: Any) -> dict[str, bool]:
    app.connect("source-read", add_contents)
    app.connect("doctree-resolved", link_terms)
    app.connect("build-finished", add_index)
    return {"parallel_read_safe": True}
