"""Ways to break emitted PTX. Each gives one broken text for every place where it applies."""

import re


def each_replaced(ptx, pattern, replacement):
    for found in re.finditer(pattern, ptx):
        line = ptx.count("\n", 0, found.start()) + 1
        yield f"line {line}: {found[0].strip()}", ptx[: found.start()] + found.expand(replacement) + ptx[found.end() :]


def each_synchronisation_deleted(ptx):
    return each_replaced(ptx, r"(?m)^ *(@\S+ )?(bar|barrier|fence|cp\.async\.(commit|wait)_\w+)\b.*;$", "")
