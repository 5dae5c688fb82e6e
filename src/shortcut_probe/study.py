"""The module names that the Snakefile imports in a folder which an earlier release's `init` wrote."""

import sys
from importlib import import_module

for _name in ("costs", "failures", "job", "manifest", "outputs", "plan"):
    sys.modules[f"{__name__}.{_name}"] = import_module(f"shortcut_probe.pipeline.{_name}")
