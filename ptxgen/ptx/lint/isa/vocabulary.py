"""The names that PTX defines."""

import re

KNOWN_UP_TO = (9, 0)  # later versions may have more

MNEMONICS = frozenset(
    re.findall(
        r"\w+",
        """abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx call
        clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit fence
        fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max
        mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu
        prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore
        stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vabsdiff
        vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4
        vshl vshr vsub vsub2 vsub4 wgmma wmma xor""",
    )
)

_PREDEFINED = re.compile(
    r"""_ | WARP_SZ
      | %(n?tid | n?ctaid | n?clusterid | cluster_n?ctaid) (\.[xyzwrgba])?
      | %(laneid | n?warpid | n?smid | gridid | is_explicit_cluster | cluster_n?ctarank | lanemask_(eq|l[et]|g[et])
        | clock(64|_hi)? | pm[0-7](_64)? | envreg\d\d? | globaltimer(_lo|_hi)? | (total|aggr|dynamic)_smem_size
        | reserved_smem_offset_?(begin|end|cap|[01]) | current_graph_exec)""",
    re.VERBOSE,
)


def is_predefined(name: str) -> bool:
    return _PREDEFINED.fullmatch(name) is not None
