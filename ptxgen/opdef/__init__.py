"""What an op is made of. The built-in ops and users' own have this one interface, which docs/custom-ops.md teaches."""

from ptxgen.opdef.cases import Case, Cases
from ptxgen.opdef.definition import OpDef, lazy
from ptxgen.opdef.family import Candidate, Family, option
from ptxgen.opdef.interface import Exporter
from ptxgen.opdef.op import Op, Shape
from ptxgen.opdef.registry import register

__all__ = ["Candidate", "Case", "Cases", "Exporter", "Family", "Op", "OpDef", "Shape", "lazy", "option", "register"]
