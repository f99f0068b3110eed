"""What can be learnt of a kernel's speed with no GPU. None of it is a timing."""

from ptxgen.verify.inspection.report import Report, inspect_kernel, inspect_spec

__all__ = ["Report", "inspect_kernel", "inspect_spec"]
