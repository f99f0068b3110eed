"""Searching a spec's candidates: by timing on a GPU, or by estimate without one."""

from ptxgen.tune.search import Limits, Tuning, tune_spec
from ptxgen.tune.trial import Trial

__all__ = ["Limits", "Trial", "Tuning", "tune_spec"]
