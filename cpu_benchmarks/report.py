"""How long `ptxgen report` takes over 100,000 records: `python -m cpu_benchmarks.report`.

The records are synthetic, and last only as long as the measurement.
"""

import hashlib
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from cpu_benchmarks.scaling import seconds
from ptxgen.tune.report import load_results, write_report

RECORDS = 100_000
SHAPES = (1, 100, 4_000)  # that they are spread over

_SIDES = (16, 32, 64, 128, 256)
_SPACE = {
    "family": ("mma", "wgmma"),
    "tile": list(product(_SIDES, _SIDES, _SIDES[:4])),
    "warps": ((1, 2), (2, 2), (2, 4), (4, 2)),
    "stages": (2, 3, 4, 5),
    "prefetch": (False, True),
    "splits": (1, 2, 4, 8),
    "band": (1, 4, 8, 16),
}


def synthetic_records(shapes: int, records: int = RECORDS) -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    kernels = [dict(zip(_SPACE, values, strict=True)) for values in islice(product(*_SPACE.values()), RECORDS)]
    head = {"format": 1, "run": "2000-01-01T00:00:00.000000+00:00", "ptxgen": "0", "basis": "measured"}
    head |= {"gpu": "Synthetic GPU", "driver": "CUDA 13.0", "assembler": "13.0.88", "compiler": "ptxas 13.0.88"}
    for index in range(shapes):
        m, n, k = 64 * (index + 1), 4096, 4096
        spec = {"format": 1, "name": "synthetic", "op": "gemm", "target": "sm_90a", "shape": {"m": m, "n": n, "k": k}}
        spec |= {"dtypes": dict.fromkeys(("a", "b", "out"), "bf16"), "layout": "nt", "epilogue": {"activation": "none"}}
        work = {"flops": 2 * m * n * k, "bytes": 2 * (m * k + n * k + m * n), "floor_ms": m * n * k / 5e11}
        for kernel in chance.sample(kernels, records // shapes):
            wrong = chance.random() < 0.05
            yield (head | work) | {
                "spec": spec | {"kernel": kernel},
                "code_hash": hashlib.sha256(repr(kernel).encode()).hexdigest(),
                "status": "wrong" if wrong else "verified",
                "cause": "the output differs from the reference" if wrong else None,
                "time_ms": work["floor_ms"] / chance.uniform(0.05, 0.8),
                "spread": chance.uniform(0, 0.03),
                "max_error": chance.uniform(0, 0.004),
                "registers": chance.randrange(32, 256),
                "shared": 1024 * chance.randrange(8, 228),
                **{"spill_bytes": 0, "cold": True, "stage": "timed", "confirmed": False, "winner": False},
            }


def parse_lines(path: Path) -> None:
    """The least that loading can cost."""
    with path.open("rb") as file:
        for line in file:
            json.loads(line)


def browser_seconds(browser: str, page: Path) -> float:
    """Wall time to start, draw the page and end."""
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = ["--headless", "--disable-gpu", *quiet, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *flags, f"--user-data-dir={profile}", f"--screenshot={profile}/page.png", page.as_uri()]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        return time.perf_counter() - started


def rows() -> Iterator[tuple[str, str, str]]:
    for shapes in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            folder, over = Path(name), f"{RECORDS:,} records, {RECORDS // shapes:,} to a shape"
            with (path := folder / "trials.jsonl").open("w") as file:
                file.writelines(f"{json.dumps(record)}\n" for record in synthetic_records(shapes))
            parsing, loading = seconds(partial(parse_lines, path), 2), seconds(partial(load_results, folder), 2)
            yield f"`ptxgen report`, loading {over}", "5 s", f"{loading:.1f} s; parsing the JSON takes {parsing:.1f} s"
            writing = seconds(partial(write_report, load_results(folder), folder), runs=1)
            yield f"writing the three files: {over}", "", f"{writing:.1f} s"
            page = folder / "report.html"
            result = f"{page.stat().st_size / 1e6:.2f} MB"
            if browser := shutil.which("chromium"):
                (blank := folder / "blank.html").touch()
                opening, starting = (min(browser_seconds(browser, each) for _ in range(3)) for each in (page, blank))
                result += f"; Chromium starts and draws it in {opening:.1f} s, and a blank page in {starting:.1f} s"
            yield f"its page: {over}", "3 MB", result


if __name__ == "__main__":
    for row in rows():
        print(" | ".join(row), flush=True)
