"""Python runs this as it starts, in every process that the tests start. That includes Ray's workers."""

import atexit
import gc
import importlib.machinery
import os
import sys


class _AfterTorch:
    """Gives a process the pretend GPU when it imports torch."""

    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            importlib.import_module("pretend_cuda").install()

        spec.loader.exec_module = execute_and_install
        return spec


if os.environ.get("NLO_TEST_PRETEND_GPU"):
    sys.meta_path.insert(0, _AfterTorch())

# Most of these processes do little but import. Searching what they import for cycles would take a fifth of their time.
gc.set_threshold(50_000, 20, 1000)
atexit.register(gc.freeze)
