"""Searching a spec's candidates: by timing on a GPU, or by estimate without one."""

from ptxgen.tune.fleet import Fleet
from ptxgen.tune.search import Limits, Tuning, tune_spec
from ptxgen.tune.trial import Trial

__all__ = ["Fleet", "Limits", "Trial", "Tuning", "tune_spec"]
