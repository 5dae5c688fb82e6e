"""What four short distilgpt2 runs with ten snapshots cost, from `snakemake` to their tables. Linux only."""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.race import timed
from shortcut_probe.files import write_json

SET_CHILD_SUBREAPER = 36
STUDY = {
    "models": ["distilbert/distilgpt2"],
    "source": "synthetic",
    "ratios": [0, 0.5, 0.9, 0.99],
    "sizes": {"train": 160, "eval": 40, "track": 8, "probe": 20},
    "training": {"epochs": 1, "batch_size": 16, "accumulation": 1},
    "snapshots": {"count": 10},
}
# transformers runs a model's own module when it first loads that model, which is after any fork.
COUNTING = """import sys
def hook(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("/modeling_gpt2.py"):
        with open("loads", "a") as loads:
            print(__import__("os").getpid(), file=loads)
sys.addaudithook(hook)
"""


def measure(checkout: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_json(folder / "config.yaml", STUDY)
        (folder / "sitecustomize.py").write_text(COUNTING)
        for part in ("Snakefile", "workflow", "envs", "profiles"):
            (folder / part).symlink_to(checkout / part)

        def snakemake(target: str) -> None:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([name, str(checkout / "src")])}
            command = [sys.executable, "-m", "snakemake", target, "--quiet", "all"]
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)

        snakemake("fetch")
        before, seconds = _written(), timed(lambda: snakemake("tables"))
        return {
            "processes_that_load_a_model": len({*(folder / "loads").read_text().split()}),
            "gigabytes_written": round((_written() - before) / 1e9, 2),
            "seconds": round(seconds),
        }


def _written() -> int:
    """With all the processes that this one has started, once they have ended."""
    with suppress(ChildProcessError):
        while os.wait():
            pass
    return int(re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, help="other checkouts to set beside this one")
    ctypes.CDLL(None).prctl(
        SET_CHILD_SUBREAPER, 1
    )  # the server that jobs are forked from outlives its parent
    for checkout in [Path(), *parser.parse_args().others]:
        print(checkout, measure(checkout.resolve()), flush=True)
