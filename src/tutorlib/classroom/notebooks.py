"""Reading notebooks, as people really save them."""

import json
from pathlib import Path
from typing import Any

import nbformat


class NotebookError(ValueError):
    """There is no notebook there, or it is not one that can be used. The message says why."""


def parse(data: bytes, called: object = "It") -> Any:
    try:
        # From bytes, json finds the encoding itself: some editors add a mark, or save as UTF-16.
        notebook = nbformat.reads(json.dumps(json.loads(data)), as_version=4)
        for cell in notebook.cells:
            if not isinstance(cell.cell_type, str) or not isinstance(cell.source, str):
                raise ValueError("a cell has no type or no text")
            if not isinstance(cell.metadata.get("tags", []), list):
                raise ValueError("a cell's tags are not a list")
    except Exception as error:  # on JSON of the wrong shape, nbformat fails in many ways
        raise NotebookError(f"{called} is not a readable notebook: {error!s:.200}") from None
    return notebook


def read(path: Path) -> Any:
    return parse(path.read_bytes(), path)
