"""Static checks of PTX from any compiler.

`model` works out what a file means, `isa` holds the tables, and each file under `rules` asks them one question.
"""

from ptxgen.ptx.lint.findings import Finding, Report, Severity, Source
from ptxgen.ptx.lint.registry import all_rules, choose_rules, explain
from ptxgen.ptx.lint.run import lint

__all__ = ["Finding", "Report", "Severity", "Source", "all_rules", "choose_rules", "explain", "lint"]
