"""The index for `static/search.js`, whose results are paragraphs and table rows, not pages."""

import json
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from pylatexenc.latex2text import LatexNodes2Text

_passages: dict[str, list[dict[str, Any]]] = {}  # by page


def _in_words(node: Any) -> str:
    if isinstance(node, nodes.math):
        return str(LatexNodes2Text().latex_to_text(node.astext()))
    if isinstance(node, nodes.Text):
        return str(node.astext())
    if isinstance(node, nodes.raw):
        return ""
    return (" · " if isinstance(node, nodes.row) else "").join(map(_in_words, node.children))


def _searchable(node: Any) -> Iterator[Any]:
    """A lesson's prose: not its cells, nor the hints and solutions that a result would spoil."""
    open_help = 0
    for child in node.children:
        if isinstance(child, nodes.raw):
            open_help += child.astext().count('<details class="help">')
            open_help = 0 if "</details>" in child.astext() else open_help
        elif isinstance(child, nodes.paragraph | nodes.title | nodes.row):
            if not open_help and not child.astext().startswith("This answer is code"):
                yield child
        elif not (open_help or isinstance(child, nodes.container | nodes.Text)):
            yield from _searchable(child)


def _heading_over(node: Any) -> str:
    while not isinstance(node, nodes.section):
        node = node.parent
    return _in_words(node[0])


def index_page(app: Any, tree: Any, page: str) -> None:
    _passages[page] = []
    for number, node in enumerate(_searchable(tree)):
        place = node.next_node(nodes.paragraph) if isinstance(node, nodes.row) else node
        if place is None:
            continue
        is_a_title = isinstance(node, nodes.title)
        if not is_a_title:
            place.insert(0, nodes.inline(ids=[f"p{number}"]))
        is_a_term = isinstance(node, nodes.row) and page.endswith("glossary")
        named = [node] if is_a_title else [place] if is_a_term else node.findall(nodes.strong)
        passage = {
            "address": f"{page}.html#{node.parent['ids'][0] if is_a_title else f'p{number}'}",
            "where": list(dict.fromkeys([app.env.titles[page].astext(), _heading_over(node)])),
            "text": " ".join(_in_words(node).split()),
            "names": " ".join(map(_in_words, named)),
        }
        _passages[page].append(passage)


def write_index(app: Any, failure: Exception | None) -> None:
    if failure is None:
        lessons_first = sorted(_passages, key=lambda page: (not page.startswith("notebooks"), page))
        passages = [passage for page in lessons_first for passage in _passages[page]]
        (app.outdir / "passages.js").write_text(f"const PASSAGES = {json.dumps(passages)};")


def setup(app: Any) -> dict[str, bool]:
    app.connect("doctree-resolved", index_page)
    app.connect("build-finished", write_index)
    return {"parallel_read_safe": True}
