"""`doctor` on a machine with a driver."""

import json
from unittest.mock import patch

import pytest

from ptxgen.ptx.targets import get_target
from tests.cuda.standin.driver import Gpu
from tests.cuda.standin.worker import with_stand_in
from tests.support import ptxgen

pytestmark = pytest.mark.usefixtures("ptxas")


def doctor():
    with (
        patch("ptxgen.cli.health.packages._OPTIONAL", {}),
        patch.dict("os.environ", PTXGEN_CUBLAS="none"),
    ):  # slow to load
        result = ptxgen("doctor", "--json")
    return result.exit_code, {check["name"]: check for check in json.loads(result.stdout)["checks"]}


@with_stand_in
def test_each_gpu_is_named_and_tried(driver):
    driver.gpus = [Gpu("New"), Gpu("Old", get_target("sm_75"))]
    status, checks = doctor()
    assert (status, checks["driver"]["detail"], len(driver.launched)) == (0, "CUDA 13.0", 2)
    for name, words in (("cuda:0", ("New", "target sm_90a")), ("cuda:1", ("Old", "target sm_75"))):
        assert (checks[name]["status"], all(word in checks[name]["detail"] for word in words)) == ("ok", True)


@with_stand_in
def test_a_driver_with_no_gpu(driver):
    driver.gpus = []
    status, checks = doctor()
    assert (status, checks["GPU"]["status"], "CUDA_VISIBLE_DEVICES" in checks["GPU"]["fix"]) == (0, "missing", True)


@with_stand_in
def test_a_gpu_that_computes_nothing_fails(driver):
    driver._execute = lambda *_, **__: None
    status, checks = doctor()
    assert (status, checks["cuda:0"]["status"], "should be" in checks["cuda:0"]["detail"]) == (1, "broken", True)
