"""The types of register that an instruction takes."""

import re
from functools import lru_cache
from typing import NamedTuple

_TYPE = re.compile(r"pred|[bus](8|16|32|64)|f(16|32|64)")

# A letter for each operand: T the opcode's last type, D the one before, W twice T's size, u a u32, p a predicate,
# and - for no check. A trailing + lets a register be wider than its type.
_SIGNATURES = {
    **dict.fromkeys(("add", "addc", "sub", "subc", "mul", "div", "rem", "min", "max", "and", "or", "xor"), "TTT"),
    **dict.fromkeys(("abs", "neg", "not", "cnot", "brev", "mov", "cvta"), "TT"),
    **dict.fromkeys(("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"), "TT"),
    **dict.fromkeys(("mad", "madc", "fma", "sad", "lop3", "prmt"), "TTTT"),
    **dict.fromkeys(("shl", "shr"), "TTu"),
    **dict.fromkeys(("popc", "clz", "bfind"), "uT"),
    "mul.wide": "WTT",
    "mad.wide": "WTTW",
    "bfe": "TTuu",
    "bfi": "TTTuu",
    "setp": "pTTp",
    "selp": "TTTp",
    "shfl": "TT",
    "atom": "T-T",
    "red": "-T",
    "ld": "T+",
    "st": "-T+",
    "cvt": "DT+",
}


class Wanted(NamedTuple):
    type: str
    or_wider: bool

    def accepts(self, declared: str) -> bool:
        if not _TYPE.fullmatch(declared):
            return True
        if "pred" in (self.type, declared):
            return self.type == declared
        kinds, size, given = {self.type[0], declared[0]}, int(self.type[1:]), int(declared[1:])
        if "f" in kinds and kinds & {"s", "u"}:
            return False
        return given == size or (self.or_wider and given > size and kinds != {"f"})

    def __str__(self) -> str:
        return f".{self.type}" + " or wider" * (self.or_wider and self.type[0] != "f")


@lru_cache(maxsize=4096)
def operand_types(opcode: str) -> tuple[Wanted | None, ...]:
    """What is known of the leading operands. Packed and narrow floating-point forms are left to ptxas."""
    mnemonic, *modifiers = opcode.split(".")
    signature = _SIGNATURES.get(f"{mnemonic}.wide" if "wide" in modifiers else mnemonic, "")
    types = [word for word in modifiers if _TYPE.fullmatch(word)]
    if len(types) != 1 + ("D" in signature) or types != modifiers[-len(types) :]:
        return ()
    last = types[-1]
    meanings = {"T": last, "D": types[0], "u": "u32", "p": "pred"}
    if last != "pred":
        meanings["W"] = f"{last[0]}{2 * int(last[1:])}"
    letters = signature.removesuffix("+")
    return tuple(Wanted(meanings[letter], letters != signature) if letter in meanings else None for letter in letters)
