"""Recordings: what one run of one lesson measured on one GPU. docs/recordings.md has the format."""

import dataclasses
import datetime
import json
import math
import operator
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutorlib.models import GPU

FORMAT = 1
SHIPPED = Path(__file__).parents[1] / "recordings"
DEFAULT = "H100"
_LARGEST = 8 * 2**20
_LONGEST_NAME = 100
# Lessons size their loops and pictures by these, so each has bounds that no real card comes near.
_SIZES = {
    "sms": (1, 2**12),
    "memory": (2**28, 2**44),
    "l2": (2**18, 2**33),
    "shared_per_sm": (2**14, 2**24),
    "shared_per_block": (2**14, 2**24),
    "threads_per_sm": (2**8, 2**16),
}
_DAMAGE = ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError


class RecordingError(ValueError):
    """A recording cannot be found or read."""


@dataclass(frozen=True)
class Entry:
    kind: str
    call: str
    fingerprint: str
    values: dict[str, float]


@dataclass(frozen=True)
class Recording:
    lesson: str
    run: str
    date: str
    software: dict[str, str]
    gpu: GPU
    entries: list[Entry]
    claims: list[dict[str, str]]

    @classmethod
    def of_today(
        cls,
        lesson: str,
        software: dict[str, str],
        gpu: GPU,
        entries: list[Entry],
        claims: list[dict[str, str]],
    ) -> "Recording":
        """The recording of a run that has just ended, with a new identifier."""
        today = datetime.date.today().isoformat()
        return cls(lesson, uuid.uuid4().hex[:12], today, software, gpu, entries, claims)

    def matching(self, kind: str, call: str, fingerprint: str) -> list[Entry]:
        key = kind, call, fingerprint
        return [
            entry for entry in self.entries if (entry.kind, entry.call, entry.fingerprint) == key
        ]


def folder_name(gpu_name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", gpu_name.lower()).strip("-")


def locate(choice: str | Path, lesson: str) -> Path:
    """Where a lesson's recording would be, given a shipped GPU's name, a folder or a file."""
    shipped = SHIPPED / folder_name(str(choice))
    if folder_name(str(choice)) and (shipped.is_dir() or choice == DEFAULT):
        return shipped / f"{lesson}.json"
    path = Path(choice).expanduser()
    if not path.exists():
        names = ", ".join(sorted(p.name.upper() for p in SHIPPED.glob("*") if p.is_dir()))
        raise RecordingError(
            f"No recording {str(choice)!r}. Give a file, a folder or one of: {names}."
        )
    return path / f"{lesson}.json" if path.is_dir() else path


def _require_text(**named: Any) -> None:
    for name, text in named.items():
        if not (isinstance(text, str) and text.isprintable() and len(text) <= _LONGEST_NAME):
            raise ValueError(f"{name} must be one line of plain text, {_LONGEST_NAME} long at most")


def gpu_from(fields: dict[str, Any]) -> GPU:
    gpu = GPU(**{**fields, "capability": tuple(fields["capability"])})
    _require_text(name=gpu.name, peaks_from=gpu.peaks_from)
    for name, (least, most) in _SIZES.items():
        if not (isinstance(size := getattr(gpu, name), int) and least <= size <= most):
            raise ValueError(f"the GPU's {name} must be a whole number from {least} to {most}")
    if not all(0 < peak < 1e20 for peak in (gpu.bandwidth, gpu.fp32, gpu.fp16, gpu.tf32 or 1)):
        raise ValueError("the GPU's peaks must be positive numbers")
    if [type(part) for part in gpu.capability] != [int, int]:
        raise ValueError("the GPU's capability must be two whole numbers")
    return gpu


def _entry_from(fields: dict[str, Any]) -> Entry:
    entry = Entry(**fields)
    if not all(map(math.isfinite, entry.values.values())) or entry.values.get("time", 1) <= 0:
        raise ValueError("a value is not a finite number, or a time is not positive")
    return entry


def load(path: Path) -> Recording:
    if not path.is_file():  # a pipe or a device might never end
        raise RecordingError(f"{path} is not a file.")
    if path.stat().st_size > _LARGEST:
        raise RecordingError(f"{path} is larger than any recording (over 8 MiB).")
    try:
        fields = json.loads(path.read_bytes())
        version = operator.index(fields.pop("format"))
        if version != FORMAT:
            raise RecordingError(
                f"{path} has format {version}, and this tutorlib reads {FORMAT}. Upgrade it."
            )
        _require_text(**{name: fields[name] for name in ("lesson", "run", "date")})
        entries = [*map(_entry_from, fields["entries"])]
        return Recording(**{**fields, "gpu": gpu_from(fields["gpu"]), "entries": entries})
    except RecordingError:
        raise
    except _DAMAGE as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise RecordingError(f"{path} is damaged or is not a recording: {why:.200}.") from None


def write_whole(path: Path, text: str) -> None:
    """Replace `path` in one step, so that an interruption leaves the previous file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(recording: Recording, path: Path) -> None:
    fields = {"format": FORMAT, **dataclasses.asdict(recording)}
    write_whole(path, json.dumps(fields, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
