"""What a process has really imported. It runs under either version."""

import sys
from pathlib import Path


def loaded_code():
    """The directories that faust_ext's modules came from, and the series of aiokafka.

    Each module counts, because an editable install supplies any that the release lacks.
    """
    packages = set()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "faust_ext":
            depth = name.count(".") + hasattr(module, "__path__")
            packages.add(str(Path(module.__file__).resolve().parents[depth - 1]))
    series = ".".join(sys.modules["aiokafka"].__version__.split(".")[:2])
    return {"packages": sorted(packages), "aiokafka": series}
