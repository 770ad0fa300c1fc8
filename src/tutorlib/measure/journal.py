"""How a running notebook and the program that runs it talk: variables in, a file of events out."""

import json
import os
from pathlib import Path
from typing import Any

RECORDING = "TUTORLIB_RECORDING"  # replay this recording, even where there is a GPU
# "test": false claims raise, and every slider is moved. "record": explorers measure their whole
# grids. "render": nothing that depends on this machine is shown, so CPU times are replayed too.
MODE = "TUTORLIB_MODE"
IMITATED = "TUTORLIB_IMITATED"  # the card that tools/imitation makes this GPU pass for
JOURNAL = "TUTORLIB_JOURNAL"  # the file that events are appended to


def mode() -> str:
    return os.environ.get(MODE, "")


def note(event: str, **fields: Any) -> None:
    if path := os.environ.get(JOURNAL):
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps([event, fields]) + "\n")


def read(path: Path, event: str) -> list[dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [fields for name, fields in map(json.loads, lines) if name == event]
