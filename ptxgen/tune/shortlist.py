"""Which candidates to try, in what order, and getting them ready ahead of their turn."""

import os
from collections import Counter, deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from ptxgen.errors import ToolError
from ptxgen.kernels import Candidate
from ptxgen.kernels.gpus import Gpu
from ptxgen.ops import Shape
from ptxgen.plan.manifest import code_hash
from ptxgen.ptx import tools
from ptxgen.spec.emit import Emitted, emit
from ptxgen.tune.trial import Trial

_ALIKE = 2  # candidates of one tile that are tried before those of the other tiles have had a turn


def shortlist(candidates: Sequence[Candidate], shape: Shape, gpu: Gpu, budget: int) -> list[Candidate]:
    """The cost model's favourites, varied so that a bias of the model cannot spend the whole budget."""
    seen: Counter[tuple[int, int, int]] = Counter()

    def turn(candidate: Candidate) -> int:
        tile = candidate.outline().tile
        seen[tile] += 1
        return (seen[tile] - 1) // _ALIKE

    return sorted(sorted(candidates, key=lambda candidate: candidate.estimate(shape, gpu)), key=turn)[:budget]


def prepared(
    name: str, candidates: Sequence[Candidate], shape: Shape, arch: str
) -> Generator[tuple[Emitted, Trial], None, None]:
    """Each candidate's PTX and what ptxas says of it. ptxas runs ahead on the other cores."""
    workers = min(os.cpu_count() or 1, 16)
    pool, ahead = ThreadPoolExecutor(workers), deque[Future[tuple[Emitted, Trial]]]()
    try:
        for candidate in candidates:
            ahead.append(pool.submit(_prepare, name, candidate, shape, arch))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare(name: str, candidate: Candidate, shape: Shape, arch: str) -> tuple[Emitted, Trial]:
    kernel = emit(name, candidate, [shape])
    trial = Trial(candidate, shape, code_hash(kernel.plan.ptx()), kernel.plan.shared)
    if tools.find_tool("ptxas") is None:
        return kernel, trial
    try:
        entries = tools.assemble(kernel.ptx, arch).entries.values()
    except ToolError as error:
        return kernel, replace(trial, status="refused", cause=str(error))
    registers, spills = max(each.registers for each in entries), sum(each.spill_bytes for each in entries)
    return kernel, replace(trial, registers=registers, spill_bytes=spills, compiler=f"ptxas {tools.ptxas_version()}")
