"""Numbers, text and bytes as C that every compiler takes."""

import re
import struct
from collections.abc import Iterator
from importlib.resources import files
from string import Template

from ptxgen.dtypes import DType

_LONGEST_STRING = 4000  # C99 promises 4,095 characters, even after adjacent literals are joined
_LONGEST_LINE = 500  # escaped, that stays within C99's 4,095 for a line
_WORDS_IN_A_LINE = 6
_NOT_IN_A_COMMENT = re.compile(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)")
_ESCAPES = {byte: f"\\{byte:03o}" for byte in range(256) if not 32 <= byte < 127}
_ESCAPES |= {ord("\n"): r"\n", ord("\t"): r"\t", ord('"'): r"\"", ord("\\"): r"\\", ord("?"): r"\?"}


def template(file: str, /, **values: object) -> str:
    """A file of the folder `c`, with its `${...}` filled in."""
    return Template((files(__package__) / "c" / file).read_text(encoding="ascii")).substitute(values)


def comment_lines(lines: list[str]) -> str:
    """A space goes into whatever would open or close a comment, or be a trigraph."""
    return "\n".join(f" * {_NOT_IN_A_COMMENT.sub(' ', line)}".rstrip() for line in lines)


def string(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'


def single(value: float) -> str:
    """Rounded here, since a compiler warns of a literal that becomes 0."""
    (rounded,) = struct.unpack("f", struct.pack("f", value))
    return f"{rounded:.8e}f"


def limits(dtype: DType) -> str:
    """The least and the most of an integer type that an int64_t holds. Its own least stands for no value."""
    if dtype.kind == "signed":
        return f"-INT{dtype.bits}_MAX{' - 1' * (dtype.bits < 64)}, INT{dtype.bits}_MAX"
    return f"0, UINT{dtype.bits}_MAX" if dtype.bits < 64 else "0, INT64_MAX"


def text_array(name: str, text: str) -> str:
    """Pieces of whole lines, then NULL."""
    rows, length = list[str](), 0
    for line in _lines(text.encode()):
        if length + len(line) > _LONGEST_STRING:
            rows[-1], length = rows[-1] + ",", 0
        rows.append(string(line))
        length += len(line)
    return "\n".join([f"static const char *const {name}[] = {{", *rows]) + ",\nNULL};\n"


def _lines(data: bytes) -> Iterator[bytes]:
    for line in data.splitlines(keepends=True):
        yield from (line[start : start + _LONGEST_LINE] for start in range(0, len(line), _LONGEST_LINE))


def word_array(name: str, data: bytes) -> str:
    """64 bits at a time: that aligns an ELF image, and compiles several times faster than bytes do."""
    words = [f"{word:#x}" if word else "0" for (word,) in struct.iter_unpack("<Q", data + bytes(-len(data) % 8))]
    rows = (",".join(words[start : start + _WORDS_IN_A_LINE]) for start in range(0, len(words), _WORDS_IN_A_LINE))
    return f"static const uint64_t {name}[] = {{\n" + ",\n".join(rows) + "};\n"
