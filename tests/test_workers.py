import math
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from operator import methodcaller

import pytest

from ptxgen.common.workers import JobError, OutOfTime, ProcessPool, StartError, Worker
from ptxgen.errors import ConfigError
from tests import jobs
from tests.support import ROOT

AMPLE = 120


def test_state_lasts_until_a_job_damages_the_process():
    with Worker(list, jobs.check) as worker:
        for job, ending, message, kept in [
            (jobs.refuse, "refused", "no such tile", True),
            (jobs.divide_by_zero, "failed", "ZeroDivisionError", False),
            (jobs.die, "crashed", "status -9", False),
            (jobs.hide_a_crash, "crashed", "the context is lost", False),
        ]:
            worker.call(methodcaller("append", 1), AMPLE)
            with pytest.raises(JobError, match=message) as caught:
                worker.call(job, AMPLE)
            assert (caught.value.ending, caught.value.raised is ConfigError, worker.alive) == (ending, kept, kept)
            assert bool(worker.call(len, AMPLE)) == kept
        # The result of a job that leaves damage behind still counts.
        assert (worker.call(methodcaller("append", "damage"), AMPLE), worker.alive) == (None, False)


def test_a_hung_job_is_ended_and_its_reports_arrive():
    heard = []
    with Worker(list) as worker:
        with pytest.raises(JobError, match=r"after 0\.05 s") as caught:
            worker.call(partial(jobs.report_and_hang, 0.05), AMPLE, heard.append)
        assert caught.value.ending == "hung"
        with pytest.raises(ProcessLookupError):
            os.kill(heard[0], 0)
        assert worker.call(len, AMPLE) == 0


def test_a_script_that_its_worker_cannot_import_is_told_why(tmp_path):
    (script := tmp_path / "unguarded.py").write_text(
        "from ptxgen.common.workers import Worker\nWorker(list).call(len, 60)"
    )
    done = subprocess.run([sys.executable, script], env={"PYTHONPATH": ROOT}, capture_output=True, text=True)
    assert done.stderr.endswith('under if __name__ == "__main__"\n')


def test_a_deadline_and_a_failed_start_blame_no_job():
    with Worker(list) as worker:
        with pytest.raises(OutOfTime):
            worker.call(partial(jobs.report_and_hang, AMPLE), AMPLE, lambda _: setattr(worker, "deadline", -math.inf))
        assert not worker.alive
    with Worker(partial(jobs.refuse, None)) as worker, pytest.raises(StartError, match="no such tile"):
        worker.call(len, AMPLE)


def test_a_pool_outlives_a_job_that_dies_and_closes_over_one_that_hangs():
    with ProcessPool(2) as pool:
        hung = pool.submit(partial(jobs.report_and_hang, AMPLE, None))
        dead, good = pool.submit(partial(jobs.die, None)), pool.submit(partial(pow, 2, 10))
        assert (dead.exception().ending, good.result()) == ("crashed", 1024)
    assert isinstance(hung.exception(), OutOfTime)


def test_a_hung_worker_ends_with_a_parent_that_is_killed():
    script = "from tests import jobs; jobs.supervise()"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stderr=subprocess.PIPE) as parent:
        worker = int(parent.stderr.readline())
        parent.kill()
        # The worker shares the pipe, so it reaches its end only when the worker has gone.
        (reader := threading.Thread(target=parent.stderr.read)).start()
        reader.join(AMPLE)
        if survived := reader.is_alive():
            os.kill(worker, signal.SIGKILL)
    assert not survived
