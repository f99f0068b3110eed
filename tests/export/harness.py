"""Compiling an export, and calling it through ctypes with nothing but its header to go by."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import yaml

from ptxgen.export import export
from ptxgen.plan.operands import Outcome
from ptxgen.verify import Problem
from tests.support import need

OK, REFUSED, SMALL_WORKSPACE = 0, -1, -2
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]
LANGUAGES = {"c": ["-std=c99", "-x", "c"], "c++": ["-std=c++11", "-x", "c++"]}
UBSAN = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]  # a trap needs no library
_FIELD_TYPES = {"uint64_t": ctypes.c_uint64, "int64_t": ctypes.c_int64, "float": ctypes.c_float}


def compiler(language):
    return need(shutil.which("cc" if language == "c" else "c++"), f"a {language.upper()} compiler")


def cuda_include():
    folders = (Path(entry, "nvidia", "cu13", "include") for entry in sys.path)
    return need(next((each for each in folders if (each / "cuda.h").exists()), None), "cuda.h")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_c(language, *arguments):
    return run(compiler(language), *LANGUAGES[language], *WARNINGS, *arguments)


def shared_library(language, *sources):
    """Its driver is the one that this process has loaded."""
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        compile_c(language, *UBSAN, "-shared", "-fPIC", *sources, "-o", path := Path(folder, "exported.so"))
        return ctypes.CDLL(path)


@cache
def exported(text, results=None):
    return export(yaml.safe_load(text), results=results)


@cache
def _compiled(text, language, results):
    with tempfile.TemporaryDirectory() as folder:
        return shared_library(language, exported(text, results).write(folder)[1])


class Program:
    """What a user's program does with an export."""

    def __init__(self, text, language="c", results=None):
        self.export, self._library = exported(text, results), _compiled(text, language, results)
        header = next(iter(self.export.files.values()))
        fields = re.findall(r"^    (uint64_t|int64_t|float) (\w+);", header, re.MULTILINE)
        self.Args = type("Args", (ctypes.Structure,), {"_fields_": [(n, _FIELD_TYPES[t]) for t, n in fields]})
        self.fields = [name for _, name in fields]
        self.sizes = re.findall(r"int64_t (\w+)", re.search(r"_init\(.*", header)[0])
        self.handle, self.error = ctypes.c_void_p(), ctypes.create_string_buffer(512)

    @property
    def message(self):
        return self.error.value.decode()

    def call(self, name, *arguments, returns=ctypes.c_int):
        function = self._library[f"{self.export.prefix}_{name}"]
        function.restype = returns
        return function(*arguments)

    def load(self):
        return self.call("load", ctypes.byref(self.handle), self.error)

    def __enter__(self):
        assert self.load() == OK, self.message
        return self

    def __exit__(self, *_):
        self.call("unload", self.handle, returns=None)

    def args(self, **values):
        """As `init` gives them, and then with the other values set."""
        args = self.Args.from_buffer_copy(b"\xaa" * ctypes.sizeof(self.Args))
        self.call("init", ctypes.byref(args), *(ctypes.c_int64(values[size]) for size in self.sizes), returns=None)
        for name, value in values.items():
            assert name in self.fields
            setattr(args, name, value)
        return args

    def workspace_size(self, args):
        """None if it is refused."""
        size = ctypes.c_size_t(1)
        status = self.call("workspace_size", self.handle, ctypes.byref(args), ctypes.byref(size), self.error)
        assert status in (OK, REFUSED)
        return size.value if status == OK else None

    def kernel_name(self, args):
        name = self.call("kernel_name", self.handle, ctypes.byref(args), returns=ctypes.c_char_p)
        return name and name.decode()

    def kernel(self, args):
        name = self.kernel_name(args)
        return name and int(name.partition(":")[0])

    def launch(self, args, stream, workspace=0, size=0):
        rest = ctypes.c_uint64(workspace), ctypes.c_size_t(size), ctypes.c_void_p(int(stream))
        return self.call("launch", self.handle, ctypes.byref(args), *rest, self.error)

    def check(self, device, op, shape, launch=None):
        """Run one problem and compare with the op's reference. Gives the kernel that ran."""
        problem = Problem(op.suited_to([shape]), shape)
        size = self.workspace_size(self.args(**problem.sizes))  # before there are any addresses
        assert size is not None, self.message
        workspace = device.allocate("workspace", size + 3)
        with problem.operands(device) as operands:
            placed = operands.placements | {name: operands.placements[out] for name, out in shape.aliases.items()}
            for name in problem.outputs.keys() & problem.inputs.keys():
                placed[name].write(problem.inputs[name])
            args = self.args(**problem.sizes, **{name: each.address for name, each in placed.items()})
            assert (launch or self.launch)(args, device.stream, workspace + 3, size) == OK, self.message
            device.synchronize()
            read = {name: placed[name].read() for name in problem.outputs}
            verdict = problem.judge(Outcome({name: each[0] for name, each in read.items()}, device.broken_guards()))
        device.free(workspace)
        assert verdict.ok, f"{self.kernel_name(args)} on {shape}: {verdict.problems}"
        assert [stray for _, stray in read.values()] == [None] * len(read)
        return self.kernel(args)
