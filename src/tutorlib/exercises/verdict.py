"""What `check` returns."""

from dataclasses import dataclass
from typing import Any

from tutorlib.diagnosis.findings import Finding, Map

PASSED, FAILED, NOT_ATTEMPTED, NOT_GRADED = "passed", "failed", "not attempted", "not graded"


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """`cause` is the mistake that the evidence points to, in a few words, or None."""

    name: str
    status: str
    detail: str
    cause: str | None = None
    map: Map | None = None

    @classmethod
    def failing(cls, name: str, finding: Finding) -> "Verdict":
        return cls(name, FAILED, str(finding), finding.cause, finding.map)

    @property
    def passed(self) -> bool:
        return self.status == PASSED

    @property
    def message(self) -> str:
        return f"{self.name}: {self.status}. {self.detail}".strip()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.message

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from tutorlib.views import maps, text

        status = {PASSED: "holds", FAILED: "false"}.get(self.status, "skipped")
        parts = [text.note(status, self.message)]
        if self.map:
            parts.append(maps.marked(self.map))
        return text.stacked(*parts)._repr_mimebundle_()
