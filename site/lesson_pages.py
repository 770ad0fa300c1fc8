"""Rewrites each saved lesson for a reader who has a browser and no kernel."""

import re
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import drawing
import exercise_html
import nbformat
import pictures
from nbformat.v4 import new_markdown_cell, new_output
from panel_html import panel

from tutorlib.course import runner, workspace
from tutorlib.measure.files import write_whole
from tutorlib.views.base import picture

_ON_THE_FRONT_PAGE = "09_tiled_attention"
_ITS_PICTURE = re.compile(r"^!\[.*\]\(figures/tile_explorer\.png\)$", re.MULTILINE)
_ITS_CAPTION = (
    "Move a slider. This is [lesson 09](notebooks/09_tiled_attention.ipynb)'s attention kernel, "
    "with the tiles that it visits and the time that it took. Which tile is the fastest?"
)
_SPAN = r'<span class="notebook-only">(?s:(?!</span>).)*</span>'
_NOTEBOOK_ONLY = re.compile(rf"^(?:\d+\.|-) {_SPAN}$\n?|{_SPAN}", re.MULTILINE)
_GUESS = re.compile(r"guess = None +# (.*)")
_REPLAYING = re.compile(r"^Replaying timings (recorded on .+? on [\d-]+)\..*")
_STILL = re.compile(r"Run this cell to get the controls\.")


def _lessons(app: Any) -> list[Path]:
    """Those whose widgets are drawn. The others keep their still pictures."""
    return runner.lessons(app.srcdir / "notebooks", app.config.widgets_of)


def _drawn(app: Any) -> Path:
    return Path(app.srcdir / app.config.widget_states)


def draw_widgets(app: Any) -> None:
    drawing.draw(_lessons(app), _drawn(app))


def _as_html(html: str) -> Any:
    return new_output("display_data", {"text/html": html})


def _output(output: Any, page: str, site: Path) -> Any:
    data = output.get("data", {})
    text, html = data.get("text/plain", ""), data.get("text/html")
    if replaying := _REPLAYING.match(text):
        return _as_html(f'<p class="aside">The timings on this page were {replaying[1]}.</p>')
    if "image/png" in data:
        html = picture("image/png", b64decode(data["image/png"]), text).html
    if html is None:
        return output
    html = _STILL.sub("In the notebook, this picture has controls.", html)
    return _as_html(pictures.seen_from(page, pictures.for_a_page(html, site / pictures.FOLDER)))


def _veil(cells: list[Any]) -> None:
    """Tag the cells from each guess to its answer, whose outputs wait for the reader's guess."""
    is_waiting = False
    for cell in (cell for cell in cells if cell.cell_type == "code"):
        if _GUESS.fullmatch(cell.source):
            is_waiting = True
        elif is_waiting:
            is_waiting = "→ The answer:" not in str(cell.outputs)
            cell.metadata.setdefault("tags", []).append("veiled" if is_waiting else "reveal")


def _cells(app: Any, page: str, lesson: Path, cells: list[Any]) -> Iterator[Any]:
    for cell in cells:
        tags = cell.metadata.setdefault("tags", [])
        answered = [tag.removeprefix("answer:") for tag in tags if tag.startswith("answer:")]
        if cell.cell_type == "markdown":
            yield new_markdown_cell(_NOTEBOOK_ONLY.sub("", cell.source))
        elif answered:
            yield new_markdown_cell(exercise_html.exercise(answered[0], cell.source, lesson.name))
        elif guess := _GUESS.fullmatch(cell.source):
            yield new_markdown_cell(exercise_html.guess(guess[1]))
        else:
            if cell.metadata.get("jupyter", {}).get("source_hidden"):
                tags.append("hide-input")
            if drawing.widget_in(cell) and lesson in _lessons(app):
                states = _drawn(app) / lesson.stem / f"{cell.id}.json"
                before = [_output(output, page, app.outdir) for output in cell.outputs[:-1]]
                cell.outputs = [*before, _as_html(panel(states, page, app.outdir))]
            else:
                cell.outputs = [_output(output, page, app.outdir) for output in cell.outputs]
            yield cell


def rewrite_lesson(app: Any, page: str, source: list[str]) -> None:
    if not page.startswith("notebooks/"):
        return
    lesson, notebook = app.srcdir / f"{page}.ipynb", nbformat.reads(source[0], 4)
    to_download = nbformat.writes(workspace.without_outputs(lesson))
    write_whole(Path(app.outdir, f"{page}.ipynb"), to_download)
    cells = [c for c in notebook.cells if "notebook-only" not in c.metadata.get("tags", [])]
    _veil(cells)
    notebook.cells = list(_cells(app, page, lesson, cells))
    source[0] = nbformat.writes(notebook)


def rewrite_front_page(app: Any, page: str, source: list[str]) -> None:
    """The README's picture of the tile explorer becomes the explorer."""
    if page == app.config.root_doc and _ON_THE_FRONT_PAGE in (path.stem for path in _lessons(app)):
        (states,) = (_drawn(app) / _ON_THE_FRONT_PAGE).glob("*.json")
        explorer = f"{_ITS_CAPTION}\n\n```{{raw}} html\n{panel(states, page, app.outdir)}\n```"
        source[0] = _ITS_PICTURE.sub(lambda _: explorer, source[0])


def setup(app: Any) -> dict[str, bool]:
    app.add_config_value("widgets_of", [], "env")  # lessons' numbers; with none, every lesson
    app.add_config_value("widget_states", "build/states", "env")
    app.connect("builder-inited", draw_widgets)
    app.connect("source-read", rewrite_lesson)
    app.connect("source-read", rewrite_front_page)
    return {"parallel_read_safe": True}
