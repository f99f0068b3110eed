"""Running a few lines of hand-written PTX."""

from contextlib import ExitStack

import numpy as np

from ptxgen.dtypes import u64
from ptxgen.emulator import Emulator
from ptxgen.plan.plan import Call, Scalar

# Gives the body `in` and `out`, the thread's number `t`, and the addresses of its words `mine` and `slot`.
PRELUDE = """\
.version 8.6
.target {target}
.address_size 64
{module}
.visible .entry k(.param .u64 in_ptr, .param .u64 out_ptr {parameters}) {directives} {{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<64>, t, block, slot; .reg .b64 %d<8>, in, out, mine;
.shared .align 1024 .b8 smem[{shared}];
ld.param.u64 in, [in_ptr]; ld.param.u64 out, [out_ptr]; mov.u32 t, %tid.x; mov.u32 block, %ctaid.x;
mad.wide.u32 mine, t, 4, out; mov.u32 slot, smem; mad.lo.u32 slot, t, 4, slot;
"""
FIRST_LINE = PRELUDE.count("\n") + 1


def kernel_text(body, target="sm_90a", module="", directives="", parameters="", shared=4096):
    return PRELUDE.format(**locals()) + body + "\nret;\n}\n"


def run(body, threads=32, blocks=1, inputs=None, words=None, device=None, **text):
    """The words of `out`, and the findings."""
    device = device or Emulator()
    data = np.ascontiguousarray(np.arange(1024, dtype=np.uint32) if inputs is None else inputs).view(np.uint8).ravel()
    size = 4 * (words or threads)
    with ExitStack() as cleanup:
        source, out = device.allocate("in", len(data)), device.allocate("out", size)
        for address in (source, out):
            cleanup.callback(device.free, address)
        device.upload(source, data)
        call = Call("k", (blocks, 1, 1), (threads, 1, 1), 0, (Scalar(u64, source), Scalar(u64, out)))
        findings = device.run(kernel_text(body, **text), [call])
        return device.download(out, size).view(np.uint32), findings


def values(body, **options):
    words, findings = run(body, **options)
    assert findings == []
    return words.tolist()


def kinds(body, **options):
    return [finding.kind for finding in run(body, **options)[1]]
