"""Running a plugin's file, and telling its mistakes by file and line."""

import hashlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ptxgen.common.files import read_bytes
from ptxgen.errors import ConfigError, PluginError, PtxgenError

_MAX_BYTES = 16 << 20
_files: set[Path] = set()


def watch(file: Path) -> None:
    """From now on, an exception that passes through this file, or a module beside it, is its mistake."""
    _files.add(file.resolve())


def sources_hash(file: Path, used: Sequence[object]) -> str:
    """Of a file, and of the modules beside it that are among `used` or define any of that. A notebook has no file."""
    defined = (each.__module__ for each in used if isinstance(each, type | FunctionType))
    modules = [*(each for each in used if isinstance(each, ModuleType)), *map(sys.modules.get, defined)]
    files = {Path(name).resolve() for each in modules if each and (name := vars(each).get("__file__"))}
    own = sorted(each for each in {file, *files} if each.parent == file.parent and each.is_file())
    return hashlib.sha256(b"".join(each.read_bytes() for each in own)).hexdigest()


def run_file(file: Path) -> None:
    """As a module. It is compiled afresh, since cached bytecode can miss an edit within the same second."""
    source, whole = read_bytes(file, _MAX_BYTES), file.resolve()
    module = ModuleType(f"ptxgen_plugin_{hashlib.sha256(bytes(whole)).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(whole), module
    watch(whole)
    if str(whole.parent) not in sys.path:  # for the modules beside it, and last, so that they hide no package
        sys.path.append(str(whole.parent))
    with blamed(str(file)):
        exec(compile(source, str(whole), "exec", dont_inherit=True), vars(module))


@contextmanager
def blamed(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise located(error) or PluginError(f"{what}: {_told(error)}") from error


def located(error: BaseException) -> PluginError | None:
    """The error with its place, if it arose under a plugin's code. A ConfigError is a refusal, and no mistake."""
    places = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [(name, line) for name, line in places if _is_watched(Path(name).resolve())]
    if not own or isinstance(error, ConfigError):
        return None
    return PluginError(f"{_shown(own[-1][0])}:{own[-1][1]}: {_told(error)}")


def place_of(function: Callable[..., Any]) -> str:
    """For a function that ended well, and gave something wrong."""
    code = getattr(function, "__code__", None)
    return f"{_shown(code.co_filename)}:{code.co_firstlineno}" if code else repr(function)


def _is_watched(file: Path) -> bool:
    return file in _files or (file.suffix == ".py" and any(file.parent == each.parent for each in _files))


def _told(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    message += "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    return message if isinstance(error, PtxgenError) else f"{type(error).__name__}: {message}"


def _shown(name: str) -> Path:
    return Path(name).relative_to(Path.cwd()) if Path(name).is_relative_to(Path.cwd()) else Path(name)
