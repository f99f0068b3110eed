"""Kernel specs: from a YAML file to an op, its shapes and the kernel's settings."""

from ptxgen.spec.load import find_specs, load_spec, load_specs
from ptxgen.spec.spec import Spec

__all__ = ["Spec", "find_specs", "load_spec", "load_specs"]
