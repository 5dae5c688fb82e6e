"""The command that the rules run in a folder which an earlier release's `init` wrote."""

from runpy import run_module

run_module("shortcut_probe.pipeline.stages", run_name="__main__")
