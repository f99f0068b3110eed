"""A run's temporary folder. One that a kill has left behind is removed by the next run."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "ptxgen-gpu-check-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked"):
        with suppress(OSError), _locked(old.parent):  # a run that is alive holds its lock
            shutil.rmtree(old.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name, _locked(Path(name)):
        Path(name, "locked").touch()
        yield Path(name)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
