"""Everything that a run has learnt, as one zip file that is replaced whole."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ptxgen.errors import InputError

ARCHIVE_FORMAT = 1
FAILURES = ("failed", "crashed", "hung")
_IDENTITY = ("gpu", "driver", "source")


@dataclass
class Archive:
    provenance: Mapping[str, Any]
    totals: dict[str, int] = field(default_factory=dict)  # each step's tasks, once it has counted them
    seconds: dict[str, float] = field(default_factory=dict)
    tasks: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)  # by step and name
    files: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as contents:
                files = {name: contents.read(name) for name in contents.namelist()}
            head = json.loads(files.pop("run.json"))
            if head["format"] > ARCHIVE_FORMAT:
                raise InputError(f"{path}: this ptxgen reads archives up to format {ARCHIVE_FORMAT}; upgrade it")
            tasks = {
                (task["step"], task["task"]): task for task in map(json.loads, files.pop("tasks.jsonl").splitlines())
            }
            return cls(head["provenance"], head["totals"], head["seconds"], tasks, files)
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from None
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: this is not a whole archive of gpu-check ({error})") from None

    def check_resumable(self, path: Path, provenance: Mapping[str, Any]) -> None:
        for key in (key for key in _IDENTITY if self.provenance.get(key) != provenance[key]):
            change = f"its {key} was {self.provenance.get(key)}, and is now {provenance[key]}"
            raise InputError(f"{path} cannot be resumed: {change}. Start afresh, with another --out")

    def of_step(self, step: str) -> list[dict[str, Any]]:
        return [task for task in list(self.tasks.values()) if task["step"] == step]

    def size_under(self, folder: str) -> int:
        return sum(len(content) for name, content in self.files.items() if name.startswith(f"{folder}/"))

    def to_bytes(self) -> bytes:
        head = {"format": ARCHIVE_FORMAT, "provenance": self.provenance, "totals": self.totals, "seconds": self.seconds}
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as contents:
            contents.writestr("run.json", json.dumps(head, indent=2))
            contents.writestr("tasks.jsonl", "".join(json.dumps(task) + "\n" for task in self.tasks.values()))
            for name, content in self.files.items():
                contents.writestr(name, content, zipfile.ZIP_STORED if name.endswith((".npz", ".png")) else None)
        return data.getvalue()
