"""With this folder on PYTHONPATH, a process gets the pretend GPU when it imports torch. Ray's workers do too."""

import importlib.machinery
import sys


class _AfterTorch:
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


sys.meta_path.insert(0, _AfterTorch())
