"""Which candidates to try when nothing will be learnt from their times."""

from collections import Counter
from collections.abc import Sequence

from ptxgen.kernels import Candidate
from ptxgen.kernels.gpus import Gpu
from ptxgen.ops import Shape

_ALIKE = 2  # candidates of one tile that are tried before those of the other tiles have had a turn


def shortlist(candidates: Sequence[Candidate], shape: Shape, gpu: Gpu, budget: int) -> list[Candidate]:
    """The cost model's favourites, varied so that a bias of the model cannot spend the whole budget."""
    seen: Counter[tuple[int, int, int]] = Counter()

    def turn(candidate: Candidate) -> int:
        tile = candidate.outline().tile
        seen[tile] += 1
        return (seen[tile] - 1) // _ALIKE

    return sorted(sorted(candidates, key=lambda candidate: candidate.estimate(shape, gpu)), key=turn)[:budget]
