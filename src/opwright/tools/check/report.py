"""What a check found, and what it tried."""

from __future__ import annotations

import dataclasses
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    """One fault. `reproducer` is a script that raises for as long as the fault is there."""

    kind: str
    severity: Severity
    message: str
    cause: str
    fix: str
    reproducer: str
    probe: str

    def __str__(self) -> str:
        parts = (f"{self.severity} [{self.kind}] {self.message}", f"  Likely cause: {self.cause}", f"  Fix: {self.fix}")
        text = "\n".join(textwrap.fill(part, 110, subsequent_indent="    ", break_long_words=False) for part in parts)
        return f"{text}\n  Reproducer:\n\n{self.reproducer}"  # not indented, so that it can be pasted


@dataclass
class Row:
    """What one probe covered."""

    probe: str
    cases: int = 0
    remarks: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Report:
    """The outcome of `ow.check`. Print it, or call `assert_ok()` in a test."""

    name: str
    seed: int = 0
    findings: list[Finding] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """False when a finding is an error."""
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def unsupported(self) -> list[str]:
        """What the operator openly refused."""
        return [f"{row.probe}: {item}" for row in self.rows for item in row.unsupported]

    @property
    def untried(self) -> list[str]:
        """What the check left out, and why."""
        return [f"{row.probe}: {item}" for row in self.rows for item in row.untried]

    def assert_ok(self) -> None:
        """Raises AssertionError, with the whole report, when a finding is an error."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """The report as data for JSON."""
        return {"ok": self.ok, **dataclasses.asdict(self)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Report:
        findings, rows = [Finding(**item) for item in data["findings"]], [Row(**item) for item in data["rows"]]
        return cls(data["name"], data["seed"], findings, rows)

    def __bool__(self) -> bool:
        return self.ok  # or `assert ow.check(...)` could never fail

    def __repr__(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        counts = ((errors, "error"), (len(self.findings) - errors, "warning"))
        verdict = ", ".join(f"{n} {word}{'s' * (n != 1)}" for n, word in counts if n) or "no findings"
        lines = [f"{self.name}: {verdict} (seed {self.seed})", ""]
        for row in self.rows:
            cases = f"{row.cases} case{'s' * (row.cases != 1)}" if row.cases else ""
            remarks = "; ".join(row.remarks if row.cases or not row.untried else row.untried)
            lines.append(f"  {row.probe:<13} {self._status(row):<12} {cases:>9}  {remarks}".rstrip())
        partly = [f"{row.probe}: {item}" for row in self.rows if row.cases for item in row.untried]
        for title, items in (("Unsupported", self.unsupported), ("Also not tried", partly)):
            if items:
                lines += ["", f"{title}:", *(f"  {textwrap.shorten(item, 160, placeholder='...')}" for item in items)]
        for finding in self.findings:
            lines += ["", str(finding)]
        return "\n".join(lines)

    def _status(self, row: Row) -> str:
        severities = {finding.severity for finding in self.findings if finding.probe == row.probe}
        if severities:
            return "ERROR" if "error" in severities else "warning"
        return "ok" if row.cases else "unsupported" if row.unsupported else "not tried"
