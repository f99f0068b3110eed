"""A user's op as C."""

from ptxgen.cuda import CudaDevice
from ptxgen.opdef import registry
from ptxgen.spec import load_spec
from tests.cuda.standin.worker import with_stand_in
from tests.export.harness import Program
from tests.support import ROOT


@with_stand_in
def test_the_example_is_right_on_its_own_sizes_and_on_others(driver, monkeypatch):
    monkeypatch.setattr(registry, "_origins", {})
    registry.load_plugin(ROOT / "examples" / "rmsnorm" / "rmsnorm.py")
    with CudaDevice() as device, Program("{op: rmsnorm, shape: {rows: 3, columns: 70}, eps: 0.5}") as program:
        assert program.fields == ["x", "weight", "y", "rows", "columns", "eps"]
        assert program.args(rows=1, columns=1).eps == 0.5
        for shape, eps in (({"rows": 3, "columns": 70}, 0.5), ({"rows": 9, "columns": 300}, 2.0)):
            spec = load_spec({"op": "rmsnorm", "shape": shape, "eps": eps})
            program.check(device, spec.op, spec.shapes[0])
