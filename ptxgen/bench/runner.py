"""Measuring workloads one after another, while the spare cores build the kernels of the next."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from ptxgen.bench.comparison import RECORD_FORMAT, BenchOptions, Comparison, Entry, Record
from ptxgen.bench.ours import DEFAULT, PTXGEN
from ptxgen.bench.suite import Contender, Peer, Suite, Variant, Workload
from ptxgen.bench.tuned import Tuner
from ptxgen.bench.worker import BenchWorker
from ptxgen.bench.workload import OpWorkload
from ptxgen.common.workers import JobError, ProcessPool, Worker
from ptxgen.errors import DeviceError
from ptxgen.tune.trial import Trial

_AHEAD_OF_TUNING = 2  # rows. More would keep the candidates of the row in hand waiting for a core


@dataclass
class _Row:
    suite: Suite
    workload: Workload
    listings: list[tuple[Peer, Future[list[Variant]]]]
    tuner: Tuner | None
    entries: list[Entry] | None = None


class Bench:
    """`results` is where the tuner finds stored winners and trials, and adds its own."""

    def __init__(
        self, worker: Worker[BenchWorker], processes: ProcessPool, results: Path = Path("results"), force: bool = False
    ) -> None:
        self._worker, self._processes, self.results, self.force = worker, processes, results, force
        self.machine, self.device_info = (
            worker.call(BenchWorker.machine, limit=60),
            worker.call(BenchWorker.device_info, limit=60),
        )
        self._head = {"format": RECORD_FORMAT, "run": datetime.now(UTC).isoformat(timespec="seconds")}
        self._built: dict[Variant, Future[Contender]] = {}

    def measure(self, rows: Iterable[tuple[Suite, Workload]], options: BenchOptions) -> Generator[Record, None, None]:
        """A record for each row, in order. Rows are drawn only a few ahead of need."""
        waiting, ahead = iter(rows), deque[_Row]()
        most = _AHEAD_OF_TUNING if options.budget > 1 else self._processes.size + 1
        try:
            while True:
                ahead.extend(self._begin(*each, options) for each in islice(waiting, most - len(ahead)))
                if not ahead:
                    return
                for row in (each for each in ahead if each.entries is None):
                    row.entries = [entry for listing in row.listings for entry in self._entries(*listing)]
                yield self._record(ahead.popleft(), options)
        finally:
            for _, future in (listing for row in ahead for listing in row.listings):
                future.cancel()
            self._built = {variant: future for variant, future in self._built.items() if not future.cancel()}

    def _begin(self, suite: Suite, workload: Workload, options: BenchOptions) -> _Row:
        tunes = options.budget > 1 and PTXGEN in suite.peers
        peers = [DEFAULT if tunes and peer == PTXGEN else peer for peer in suite.peers]
        listings = [
            (each, self._processes.submit(partial(each.variants, workload, self.machine, options.budget)))
            for each in peers
        ]
        if tunes and isinstance(workload, OpWorkload):
            return _Row(
                suite, workload, listings, Tuner(self._worker, self._processes, self.device_info, workload, options)
            )
        return _Row(suite, workload, listings, None)

    def _entries(self, peer: Peer, listing: Future[list[Variant]]) -> list[Entry]:
        try:
            variants = listing.result()
        except JobError as error:
            absent = Entry(peer, None)
            absent.fail(error)
            return [absent]
        for variant in variants:
            if variant not in self._built:
                self._built[variant] = self._processes.submit(partial(variant.build, *variant.arguments))
        return [Entry(peer, self._built[variant], {"settings": dict(variant.settings)}) for variant in variants]

    def _record(self, row: _Row, options: BenchOptions) -> Record:
        workload = row.workload
        facts: Record = {"suite": row.suite.name, "workload": str(workload), "problem": workload.to_dict()}
        facts |= {"flops": workload.flops, "bytes": workload.bytes_moved}
        facts |= {"budget": options.budget, "seconds": options.seconds, "seed": options.seed}
        winner, ours = self._tune(row.tuner, row.suite) if row.tuner else (None, [])
        outcome = Comparison(self._worker, workload, options, [*ours, *(row.entries or ())]).outcome()
        if row.tuner and winner and (status := ours[0].facts.get("status")) in ("wrong", "crashed", "hung"):
            row.tuner.reject(winner, status, ours[0].facts["cause"])
        return self._head | self.machine.provenance() | facts | outcome

    def _tune(self, tuner: Tuner, suite: Suite) -> tuple[Trial | None, list[Entry]]:
        """The winner, and an entry for each trial with the winner's first. Only that one is timed again."""
        try:
            standings = tuner.run(self.results, suite.tuned_as or f"suite-{suite.name}", self.force)
        except DeviceError as error:  # the operands could not be set up
            return None, [Entry(PTXGEN, None, {"status": "failed", "cause": str(error)})]
        winner, entries = standings.winner, []
        for trial in sorted(standings.trials, key=lambda each: each is not winner):
            facts = {"settings": trial.candidate.settings(), "search_ms": trial.time_ms}
            if trial is winner:
                (built := Future[Contender]()).set_result(tuner.kernel(trial))
                entries.append(Entry(PTXGEN, built, facts))
            else:
                entries.append(Entry(PTXGEN, None, facts | {"status": trial.status, "cause": trial.cause}))
        return winner, entries or [Entry(PTXGEN, None, {"status": "unavailable", "cause": "no candidate may be run"})]
