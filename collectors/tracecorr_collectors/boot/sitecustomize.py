"""Starts the collector in each Python process under `tracecorr run`.

This folder, and names under it that hold the settings, are all that goes on the job's PYTHONPATH.
Any Python that the job starts reads this file, so its syntax stays valid for Python 2.
"""

import os
import sys

_BOOT = os.path.dirname(os.path.abspath(__file__))


def _start_collector():
    # type: () -> None
    import importlib.util

    # Loaded by location: its parent folder holds tracecorr's NumPy and the like, not the job's.
    location = os.path.join(os.path.dirname(_BOOT), "__init__.py")
    spec = importlib.util.spec_from_file_location("tracecorr_collectors", location)
    if spec is None or spec.loader is None:
        raise ImportError(location)
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("tracecorr_collectors.startup").start()


def _run_shadowed_sitecustomize():
    # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = ours


sys.path[:] = [entry for entry in sys.path if not os.path.abspath(entry).startswith(_BOOT)]
try:
    if sys.version_info[:2] >= (3, 8) and "tracecorr_collectors" not in sys.modules:
        _start_collector()
except Exception as error:
    sys.stderr.write("tracecorr: the collector did not start (%r); the job runs on\n" % (error,))
_run_shadowed_sitecustomize()
