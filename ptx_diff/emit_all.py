"""Run in each commit's own tree, so it uses only what the manual documents: specs on standard input, files out."""

import json
import re
import sys
from pathlib import Path

import ptxgen

if __name__ == "__main__":
    for name, keys in json.load(sys.stdin).items():
        try:
            kernel = ptxgen.emit_kernel(keys)
        except ptxgen.InputError:
            continue
        code = re.sub(r"(?m)^[ \t]*(//.*)?\n|[ \t]*//.*", "", kernel.ptx)  # comments may be reworded freely
        Path(sys.argv[1], f"{name}.ptx").write_text(f"{code}// {json.dumps(kernel.manifest()['launches'])}\n")
