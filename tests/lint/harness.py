from pathlib import Path

from ptxgen.ptx.lint import Source, all_rules, lint
from ptxgen.ptx.lint.registry import Needs

OWN_RULES = [rule for rule in all_rules().values() if rule.needs is not Needs.PTXAS]
MARK = "// here"


def kernel(body, directives=".reqntid 256", target="sm_90a", version="8.7", before=""):
    """`t` holds the thread's index, `n` an argument, and `d` a pointer."""
    return f"""\
.version {version}
.target {target}
.address_size 64
{before}
.entry k(.param .u64 data, .param .u32 size) {directives} {{
.reg .pred p, q; .reg .b16 h; .reg .b32 r, s, t, n, %r<4>; .reg .b64 d; .reg .f32 f<4>;
mov.u32 t, %tid.x; ld.param.u32 n, [size]; ld.param.u64 d, [data];
{body}
}}
"""


def findings(text, rules=OWN_RULES):
    return lint([Source(Path("k.ptx"), text)], rules).findings


def marked_lines(text):
    return [number for number, line in enumerate(text.split("\n"), start=1) if MARK in line]
