"""`tutorlib colab`: copies of the lessons for which Run All on Colab is all that it takes."""

import importlib.metadata
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nbformat

from tutorlib.classroom.notebooks import read
from tutorlib.course import contents
from tutorlib.course.runner import CourseError
from tutorlib.measure.files import write_whole

FOLDER = "colab"  # in the repository, where the badges look for the copies
_COLAB = "https://colab.research.google.com"
_ADDRESS = re.compile(
    r"(?:(?:https://)?github\.com/|git@github\.com:)([\w-]+/\w[\w.-]*?)(?:\.git)?/?", re.ASCII
)
# Colab has all else. Its own PyTorch, Triton and Jupyter must stay, so pip is not shown those.
_TO_INSTALL = "cuda-core", "cloudpickle", "nvidia-ml-py"


def owner_and_name(address: str) -> str:
    if not (found := _ADDRESS.fullmatch(address.strip())):
        raise CourseError(
            "Colab opens notebooks from GitHub, so the address must be like "
            f"https://github.com/OWNER/NAME; got {address!r}."
        )
    return found[1]


def _install(repository: str, code: str) -> str:
    names = [*_TO_INSTALL, "transformers"] if "transformers" in code else _TO_INSTALL
    required = (each.split(";")[0] for each in importlib.metadata.requires("tutorlib") or [])
    wanted = [f'"{each}"' for each in required if re.split("[<>=]", each)[0] in names]
    return (
        f'%pip install -q --no-deps "git+https://github.com/{repository}"\n'
        f"%pip install -q {' '.join(wanted)}"
    )


def _copies(repository: str) -> str:
    return f"{_COLAB}/github/{repository}/blob/main/{FOLDER}"


def _relinked(path: Path, repository: str) -> Any:
    """With no outputs, and links that work there."""
    copies, notebook = _copies(repository), read(path)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
        else:
            text = re.sub(r"\]\((\w+\.ipynb)", rf"]({copies}/\1", cell.source)
            cell.source = text.replace("](../", f"](https://github.com/{repository}/blob/main/")
    return notebook


def contents_of(path: Path, repository: str) -> Any:
    """Without the learner's progress, since Colab keeps no folder of lessons."""
    notebook = _relinked(path, repository)
    notebook.cells = [
        c for c in notebook.cells if "notebook-only" not in c.metadata.get("tags", [])
    ]
    return notebook


def copy_of(lesson: Path, repository: str) -> Any:
    """With a badge and an install cell."""
    copies, notebook = _copies(repository), _relinked(lesson, repository)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    badge = f"[![Open in Colab]({_COLAB}/assets/colab-badge.svg)]({copies}/{lesson.name})"
    notebook.cells.insert(0, nbformat.v4.new_markdown_cell(badge, id="colab-badge"))
    first_code = next((n for n, cell in enumerate(notebook.cells) if cell.cell_type == "code"), 1)
    install = nbformat.v4.new_code_cell(_install(repository, code), id="colab-install")
    notebook.cells.insert(first_code, install)
    notebook.metadata.update(accelerator="GPU", colab={"gpuType": "T4"})
    return notebook


def write_copies(lessons: Sequence[Path], address: str, folder: Path) -> Iterator[Path]:
    repository = owner_and_name(address)
    if any(folder.resolve() == lesson.parent.resolve() for lesson in lessons):
        raise CourseError(f"{folder} holds the lessons themselves. Name another folder.")
    for lesson in lessons:
        write_whole(folder / lesson.name, nbformat.writes(copy_of(lesson, repository)) + "\n")
        yield folder / lesson.name
    for path in lessons[0].parent.glob(contents.NOTEBOOK):
        write_whole(folder / path.name, nbformat.writes(contents_of(path, repository)) + "\n")
        yield folder / path.name
