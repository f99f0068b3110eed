"""Q4_K GEMV. The two families share one kernel, and differ in how they cache x and multiply a block."""

from functools import partial

from ptxgen.kernels.family import Family
from ptxgen.kernels.q4k_gemv.config import Q4kConfig
from ptxgen.kernels.q4k_gemv.cost import estimate, outline
from ptxgen.kernels.q4k_gemv.fma import FmaProduct
from ptxgen.kernels.q4k_gemv.kernel import plan
from ptxgen.kernels.q4k_gemv.mma import MmaProduct
from ptxgen.kernels.q4k_gemv.product import Product
from ptxgen.kernels.q4k_gemv.resources import check
from ptxgen.kernels.q4k_gemv.space import space


def _family(name: str, kind: type[Product]) -> Family[Q4kConfig]:
    return Family(
        name,
        kind is MmaProduct,
        Q4kConfig,
        partial(check, kind),
        partial(plan, kind),
        partial(space, kind),
        partial(outline, kind),
        partial(estimate, kind),
        kind.check_op,
    )


FAMILIES = {family.name: family for family in (_family("mma", MmaProduct), _family("fma", FmaProduct))}

__all__ = ["FAMILIES", "Q4kConfig"]
