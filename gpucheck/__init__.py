"""Everything that needs a GPU, in one command, within a time budget. docs/benchmarks.md describes it."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
