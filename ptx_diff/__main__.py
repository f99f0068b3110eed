"""python -m ptx_diff OLD [NEW]. The exit status is 1 if any kernel that OLD emits has changed or is refused."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ptx_diff.specs import specs
from ptxgen.ptx import sass, tools

_HERE = Path(__file__).parent
_OUT = _HERE.parent / "build" / "ptx-diff"


def main() -> int:
    parser = argparse.ArgumentParser("python -m ptx_diff", description="Compare the PTX that two commits emit.")
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="another; the working tree unless given")
    parser.add_argument("--match", default="", metavar="REGEX", help="only the specs whose JSON matches")
    parser.add_argument("--machine-code", action="store_true", help="also compare what ptxas makes of each change")
    given = parser.parse_args()
    chosen = {name: keys for name, keys in specs().items() if re.search(given.match, json.dumps(keys))}
    with ThreadPoolExecutor(2) as threads:
        old, new = threads.map(lambda commit: _emitted(commit, json.dumps(chosen)), (given.old, given.new))
        changed = [name for name in old if name in new and old[name].read_text() != new[name].read_text()]
        for name in changed:
            print(f"changed {name}: {json.dumps(chosen[name])}")
            if given.machine_code:
                print("  was {}\n  now {}".format(*threads.map(_figures, (old[name], new[name]))))
    for name in sorted(old.keys() - new.keys()):
        print(f"refused {name}: {json.dumps(chosen[name])}")
    counts = f"{len(changed)} changed, {len(old.keys() - new.keys())} refused, {len(new.keys() - old.keys())} new"
    print(f"{len(old)} kernels: {counts}. The PTX is in {_OUT}")
    return int(bool(changed or old.keys() - new.keys()) or not old)


def _emitted(commit: str | None, listed: str) -> dict[str, Path]:
    """By the spec's name. A commit's files are kept for the next comparison."""
    tree_hash = commit and _git("rev-parse", f"{commit}:ptxgen").decode()[:12]
    folder = _OUT / (f"{tree_hash}-{hashlib.sha256(listed.encode()).hexdigest()[:8]}" if commit else "working-tree")
    if not (commit and folder.exists()):
        shutil.rmtree(folder, ignore_errors=True)
        _OUT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_OUT) as scratch:
            if commit:
                subprocess.run(["tar", "-x", "-C", scratch], input=_git("archive", commit, "ptxgen"), check=True)
            (draft := Path(scratch, "ptx")).mkdir()
            env = os.environ | {"PYTHONPATH": scratch if commit else str(_HERE.parent)}
            subprocess.run([sys.executable, _HERE / "emit_all.py", draft], input=listed.encode(), env=env, check=True)
            draft.rename(folder)
    return {path.stem: path for path in sorted(folder.iterdir())}


def _git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=_HERE.parent, capture_output=True)
    return done.stdout if done.returncode == 0 else sys.exit(done.stderr.decode().partition("\n")[0])


def _figures(path: Path) -> str:
    assembly = tools.assemble(path.read_text(), path.stem.rpartition("-")[2])
    listing, entries = tools.disassemble(assembly.cubin), assembly.entries
    loops = (sass.main_loop(listing, name, mma) for mma in ("HGMMA", "QGMMA", "HMMA", "FFMA") for name in entries)
    loop = next(filter(None, loops), None)
    figures = {
        "registers": max(each.registers for each in entries.values()),
        "bytes spilled": sum(each.spill_bytes for each in entries.values()),
        "in the main loop": loop.mix.total() if loop else 0,
        "instructions": len(re.findall(r"(?m)^\s+/\*[0-9a-f]{4,}\*/", listing)),
        "ptxas notes": len(assembly.notes),
    }
    return ", ".join(f"{value} {label}" for label, value in figures.items())


if __name__ == "__main__":
    sys.exit(main())
