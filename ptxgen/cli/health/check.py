"""What was found of one thing."""

from dataclasses import dataclass
from typing import Literal

from ptxgen.common.files import last_line
from ptxgen.errors import PtxgenError


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "missing", "broken"]
    detail: str
    cost: str | None = None  # what cannot be done
    fix: str | None = None
    blocking: bool = False  # emit, verify or tune cannot work


def cause(error: Exception) -> str:
    text = last_line(str(error))
    return text if isinstance(error, PtxgenError) else f"{type(error).__name__}: {text}"
