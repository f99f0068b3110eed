"""The program that compute-sanitizer watches: a pickled kernel, on its cases."""

import pickle
import sys
from pathlib import Path

from ptxgen.cuda import CudaDevice
from ptxgen.errors import PtxgenError
from ptxgen.verify.problem import Problem

ALL_RIGHT = "every case was right"


def main(path: Path) -> int:
    built = pickle.loads(path.read_bytes())
    kernel = built.kernel
    try:
        with CudaDevice(guard=0) as gpu:  # a guard would hide from the tool what is read just outside a buffer
            gpu.modules.load(kernel.ptx, kernel.assembled)
            for case in built.cases:
                if problems := Problem.of(case).check(gpu, kernel.plan, kernel.ptx).problems:
                    print(f"on {case.shape}: {problems[0]}")
                    return 1
    except PtxgenError as error:
        print(error)
        return 1
    print(ALL_RIGHT)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
