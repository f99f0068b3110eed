"""What a PTX file means, as far as that can be known without running it. Each fact is worked out when first asked."""

from ptxgen.ptx.lint.model.file import FileFacts
from ptxgen.ptx.lint.model.kernel import KernelFacts

__all__ = ["FileFacts", "KernelFacts"]
