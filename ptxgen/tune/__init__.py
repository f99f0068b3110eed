"""Searching a spec's candidates: by timing on a GPU, or by estimate without one."""

from ptxgen.tune.fleet import Fleet
from ptxgen.tune.limits import Limits
from ptxgen.tune.trial import Trial
from ptxgen.tune.tuning import Tuning, tune_spec

__all__ = ["Fleet", "Limits", "Trial", "Tuning", "tune_spec"]
