"""What goes into the linter and what comes out."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Source:
    path: Path
    emitted: str | None = None  # a spec's PTX; without it, `path` is a PTX file
    arch: str | None = None  # what ptxas assembles for, if not the text's own target


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    rule: str
    severity: Severity
    message: str
    emitted: bool  # `file` is a spec, and `line` counts in the PTX that it emits


@dataclass(frozen=True)
class Skipped:
    file: str
    rules: tuple[str, ...]
    reason: str


@dataclass
class Report:
    strict: bool = False
    files: int = 0
    findings: list[Finding] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not any(self.strict or finding.severity is Severity.ERROR for finding in self.findings)
