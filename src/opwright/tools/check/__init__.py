"""Looks for the bugs that custom operators really have. docs/checking.md says what is tried."""

from opwright.tools.check.driver import check
from opwright.tools.check.report import Finding, Report

__all__ = ["Finding", "Report", "check"]
