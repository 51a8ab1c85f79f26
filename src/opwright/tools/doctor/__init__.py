"""Reports on this machine, or on why a file does not build or load. Works when torch does not."""

from opwright.tools.doctor.files import examine_file
from opwright.tools.doctor.machine import examine_machine
from opwright.tools.doctor.report import Report

__all__ = ["Report", "examine_file", "examine_machine"]
