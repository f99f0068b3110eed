"""What a spec's name, which may be any text, becomes in C and on disk. Programs depend on these rules staying."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import quote

from ptxgen.errors import InputError

_LONGEST = 64
_TAKEN = ("atomic",)  # <stdatomic.h> has atomic_init and atomic_load
_KEYWORDS = re.compile(  # of C and C++
    "alignas|alignof|and|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|concept|const|constexpr|continue|"
    "decltype|default|delete|do|double|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|"
    "mutable|namespace|new|noexcept|not|nullptr|operator|or|private|protected|public|register|requires|restrict|return|"
    "short|signed|sizeof|static|struct|switch|template|this|throw|true|try|typedef|typeid|typename|typeof|union|"
    "unsigned|using|virtual|void|volatile|while|xor"
)


def prefix_of(name: str) -> str:
    """Of the C names. A name that has to be changed gains a hash, so that no two specs come to share their symbols."""
    words = "_".join(re.findall("[A-Za-z0-9]+", name))[:_LONGEST].rstrip("_")
    if not words[:1].isalpha():
        words = f"kernel_{words}".rstrip("_")
    if words == name and name not in _TAKEN:
        return name
    return f"{words}_{hashlib.sha256(_encoded(name)).hexdigest()[:8]}"


def stem_of(name: str) -> str:
    """Of the two files: the name, if every file system and `#include` takes it."""
    return name if re.fullmatch(rf"\w[\w.-]{{0,{_LONGEST}}}", name, re.ASCII) else prefix_of(name)


def check_fields(names: Sequence[str]) -> None:
    """An op's tensors and symbols are the members of one struct, under their own names."""
    for name in names:
        if _KEYWORDS.fullmatch(name) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"{name!r} cannot be a name in C and C++; rename that tensor or field of the op")
        if names.count(name) > 1:
            raise InputError(f"a tensor and a field of the op are both named {name}, which C cannot have; rename one")


def in_comment(name: str) -> str:
    """As in a URL, which leaves nothing that could end a comment, join two lines or form a trigraph."""
    return quote(_encoded(name), safe=" +,=()")


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")
