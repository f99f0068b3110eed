"""With this folder on PYTHONPATH, every process that imports the CUDA bindings gets a stand-in driver of its own."""

import sys


class _BeforeTheBindings:
    def find_spec(self, name, path, target=None):
        if name == "cuda.bindings":
            sys.meta_path[sys.meta_path.index(self)] = _Nothing()
            from tests.cuda.standin.machine import boot

            boot()


class _Nothing:
    def find_spec(self, name, path, target=None):
        return None


sys.meta_path.insert(0, _BeforeTheBindings())
