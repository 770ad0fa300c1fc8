"""What `check` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tutorlib.diagnosis.findings import Finding, Map
from tutorlib.tracing.line_costs import LineCost

PASSED, FAILED, NOT_ATTEMPTED, NOT_GRADED = "passed", "failed", "not attempted", "not graded"


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """`cause` is the mistake that the evidence points to, in a few words, or None."""

    name: str
    status: str
    detail: str
    cause: str | None = None
    map: Map | None = None
    lines: Sequence[LineCost] = ()

    @classmethod
    def failing(cls, name: str, finding: Finding) -> "Verdict":
        return cls(name, FAILED, str(finding), finding.cause, finding.map, finding.lines)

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
        from tutorlib.views import listings, maps, text

        status = {PASSED: "holds", FAILED: "false"}.get(self.status, "skipped")
        parts = [text.note(status, self.message)]
        if self.lines:
            parts.append(listings.annotated(self.lines))
        if self.map:
            parts.append(maps.marked(self.map))
        return text.stacked(*parts)._repr_mimebundle_()

    def _ipython_display_(self) -> None:
        from tutorlib.widgets.help_buttons import display_with_help

        display_with_help(self.name, self._repr_mimebundle_())
