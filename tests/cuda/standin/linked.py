"""The stand-in for C that links to the driver. It records the calls, and any of them can be made to fail."""

import ctypes

from tests.cuda.standin import worker
from tests.cuda.standin.abi import Status, entry, require
from tests.cuda.standin.driver import StandIn

_NAMES = {status: ctypes.create_string_buffer(f"CUDA_ERROR_{status.name}".encode()) for status in Status}


class Linked(StandIn):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.failing = {}  # by entry point: the status that it gives

    def admit(self, method):
        self.calls.append(method.__name__)
        require(method.__name__ not in self.failing, self.failing.get(method.__name__))
        if method.__name__ != "cuGetErrorName":
            super().admit(method)

    @entry("iQ", context=False)
    def cuGetErrorName(self, status, name):
        require(status in _NAMES)
        name[0] = ctypes.addressof(_NAMES[status])

    @entry("I")
    def cuCtxGetDevice(self, device):
        device[0] = self._current


def start(library):
    """For a worker process, in place of `worker.start`."""
    worker.StandIn = Linked
    worker.start(library, None)
