"""Ways to break emitted PTX. Each gives one broken text for every place where it applies."""

import re


def each_replaced(ptx, pattern, replacement):
    for found in re.finditer(pattern, ptx):
        line = ptx.count("\n", 0, found.start()) + 1
        yield f"line {line}: {found[0].strip()}", ptx[: found.start()] + found.expand(replacement) + ptx[found.end() :]


_PLAIN = r"bar|barrier|fence|membar|griddepcontrol\.wait|wgmma\.fence|mbarrier\.arrive|cp\.async\.mbarrier"
_GROUPS = r"(cp\.async|cp\.async\.bulk|wgmma)\.(commit|wait)_\w+"


def each_synchronisation_deleted(ptx):
    """Every barrier, fence, commit, arrival and wait. Each family's kernels must be caught without any one of them."""
    yield from each_replaced(ptx, rf"(?m)^[ \t]*(@\S+ )?({_PLAIN}|{_GROUPS})\b.*;$", "")
    yield from each_replaced(ptx, r"mbarrier\.(?:try|test)_wait\S* ([^,]+),[^;]*;", r"mov.pred \1, 1;")
