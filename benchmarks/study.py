"""Measure what a small study costs, from the `snakemake` command to its tables. It runs on Linux only.

The study is four short distilgpt2 runs with ten snapshots each, so its overheads stand out. The benchmark
reports the seconds, the bytes written, and the number of processes that load a model.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.race import seconds_taken
from shortcut_probe.files import write_json

PR_SET_CHILD_SUBREAPER = 36  # from <linux/prctl.h>
STUDY = {
    "models": ["distilbert/distilgpt2"],
    "source": "synthetic",
    "ratios": [0, 0.5, 0.9, 0.99],
    "sizes": {"train": 160, "eval": 40, "track": 8, "probe": 20},
    "training": {"epochs": 1, "batch_size": 16, "accumulation": 1},
    "snapshots": {"count": 10},
}
# Python runs this sitecustomize.py in every process. It appends the process's id to the file "loads" when
# transformers runs GPT-2's module, which it does on first loading that model, and so after any fork.
LOAD_RECORDER = """import os
import sys
def hook(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("/modeling_gpt2.py"):
        with open("loads", "a") as loads:
            print(os.getpid(), file=loads)
sys.addaudithook(hook)
"""


def measure(checkout: Path) -> dict[str, float]:
    """Run the study with this checkout's code, in a new folder. Fetching the model is not measured."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_json(folder / "config.yaml", STUDY)
        (folder / "sitecustomize.py").write_text(LOAD_RECORDER)
        for part in ("Snakefile", "workflow", "envs", "profiles"):
            (folder / part).symlink_to(checkout / part)

        def snakemake(target: str) -> None:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([name, str(checkout / "src")])}
            command = [sys.executable, "-m", "snakemake", target, "--quiet", "all"]
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)

        snakemake("fetch")
        bytes_before = _bytes_written()
        seconds = seconds_taken(lambda: snakemake("tables"))
        process_ids = set((folder / "loads").read_text().split())
        return {
            "processes_that_load_a_model": len(process_ids),
            "gigabytes_written": round((_bytes_written() - bytes_before) / 1e9, 2),
            "seconds": round(seconds),
        }


def _bytes_written() -> int:
    """Wait for every child process, and return the bytes that they and this process have written so far.

    Linux adds a child's count to its parent's only once the parent has waited for it.
    """
    with suppress(ChildProcessError):  # raised when no child is left
        while True:
            os.wait()
    counters = Path("/proc/self/io").read_text()
    return int(re.findall(r"wchar: (\d+)", counters)[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, help="other checkouts to compare with this one")
    # The server that jobs are forked from outlives its parent. Adopt it, so that its writes count.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    for checkout in [Path(), *parser.parse_args().others]:
        print(checkout, measure(checkout.resolve()), flush=True)
