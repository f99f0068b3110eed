"""What this machine has and lacks. Each thing is tried, not only looked for, and imported only by its own check."""

from ptxgen.cli.health import nvidia, packages, probe
from ptxgen.cli.health.check import Check

__all__ = ["Check", "examine"]


def examine() -> list[Check]:
    basics = [packages.itself(), *packages.required()]
    # With a required package missing, these would only fail for the same reason.
    tried = [] if any(each.blocking for each in basics) else [probe.emulator(), *nvidia.tools(), *nvidia.gpus()]
    return [*basics, *tried, *packages.optional(), *([nvidia.cublas()] if tried else [])]
