"""Tables and a page of plots from the records that `tune` stored. docs/reports.md describes them."""

from ptxgen.tune.report.output import write_report
from ptxgen.tune.report.results import Results, StoredSearch, load_results

__all__ = ["Results", "StoredSearch", "load_results", "write_report"]
