"""Running steps in order, each within its share of the time that is left."""

import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpucheck.session import Session
from ptxgen.common.workers import OutOfTime

_ITSELF = "the step itself"


class Step(NamedTuple):
    name: str
    share: float
    action: Callable[[Session], None]


def run_steps(session: Session, steps: Sequence[Step], end: float) -> None:
    """Steps that their share cut short go again, while there is time and any of them gets further."""
    archive = session.archive
    while steps:
        done, unfinished = len(archive.tasks), []
        for index, step in enumerate(steps):
            if (now := time.monotonic()) >= end:
                return
            share = (end - now) * step.share / sum(each.share for each in steps[index:])
            print(f"{step.name}: up to {share:.0f} s of the {end - now:.0f} s left", file=sys.stderr)
            session.step, session.until = step.name, now + share
            _run_step(session, step)
            if not session.has_time and len(archive.of_step(step.name)) < archive.totals.get(step.name, 1):
                unfinished.append(step)
        steps = unfinished if len(archive.tasks) > done else []


def _run_step(session: Session, step: Step) -> None:
    archive, started = session.archive, time.monotonic()
    archive.tasks.pop((step.name, _ITSELF), None)
    try:
        step.action(session)
    except OutOfTime:
        pass
    except Exception:  # a mistake in one step must not cost the others their turn on the GPU
        session.record(_ITSELF, "failed", traceback.format_exc())
    finally:
        archive.seconds[step.name] = archive.seconds.get(step.name, 0) + time.monotonic() - started
        session.save()
