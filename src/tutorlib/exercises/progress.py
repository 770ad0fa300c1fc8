"""The exercises that a learner has passed, kept in their folder of lessons.

The file has a line for each pass, and is only ever added to. So two kernels can write it at once,
and damage to one line costs no other.
"""

import datetime
import re
from contextlib import suppress
from pathlib import Path

from IPython.core.getipython import get_ipython

from tutorlib.measure import journal

LEDGER = ".tutorlib.json"  # `tutorlib lab` leaves it in a folder of lessons
PASSES = ".tutorlib-progress"
CONTENTS_TAG = "progress"  # of the contents notebook's cell that shows the passes


def lessons_folder() -> Path | None:
    """The one that the working folder is in, if any."""
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if (each / LEDGER).is_file()), None)


def note_pass(name: str) -> None:
    """Only a learner's own kernel counts: not a teacher's grading, nor a test of the lessons."""
    with suppress(OSError):  # the verdict matters more than its record
        if get_ipython() and not journal.mode() and (folder := lessons_folder()):
            with (folder / PASSES).open("a", encoding="utf-8") as file:
                file.write(f"\n{name} {datetime.date.today()}")  # the last line may be cut short


def passes(folder: Path) -> list[tuple[str, str]]:
    """The name and the date of each pass, oldest first."""
    try:
        text = (folder / PASSES).read_text("utf-8-sig", errors="replace")
    except OSError:
        return []
    return re.findall(r"^\s*(\w+)\s+(\d{4}-\d\d-\d\d)\s*$", text, flags=re.MULTILINE)
