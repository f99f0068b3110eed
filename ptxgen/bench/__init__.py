"""Tuned kernels beside their peers, in one run on one GPU. docs/benchmarks.md gives the method."""

from ptxgen.bench.contest import Bench, Effort
from ptxgen.bench.gemm.suites import SUITES, suite_of_spec
from ptxgen.bench.suite import Suite

__all__ = ["SUITES", "Bench", "Effort", "Suite", "suite_of_spec"]
