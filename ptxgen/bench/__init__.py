"""Tuned kernels beside their peers, in one run on one GPU. docs/benchmarks.md gives the method."""

from ptxgen.bench.contest import Effort
from ptxgen.bench.runner import Bench
from ptxgen.bench.suite import Suite
from ptxgen.bench.suites import SUITES, suite_of_spec

__all__ = ["SUITES", "Bench", "Effort", "Suite", "suite_of_spec"]
