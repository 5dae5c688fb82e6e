"""Check our code on a GPU against plain transformers on the CPU, time it, and write the results as JSON."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu import checks, timing
from benchmarks.gpu.cases import GpuCase
from benchmarks.race import describe_machine
from shortcut_probe.files import write_json
from shortcut_probe.models.hardware import Hardware, detect_hardware
from shortcut_probe.models.shapes import SHAPES

MODELS = ("meta-llama/Llama-3.2-1B", "google/gemma-3-1b-it", "google-bert/bert-base-uncased")
# The `sizes` of the study whose stages are timed.
STUDY_SIZES = {"train": 2000, "eval": 500, "probe": 100, "track": 500}
TINY_STUDY_SIZES = {"train": 40, "eval": 20, "probe": 20, "track": 8}


def measure(case: GpuCase, hardware: Hardware, peak_flops: float) -> dict[str, Any]:
    """Return one model's errors, and its seconds for training and for extraction.

    Each `ratio` is the usual transformers code's time over ours. `share_of_peak` is our rate in training as a
    share of `peak_flops`, counting six operations for each weight and real token.
    """
    results: dict[str, Any] = {"errors": checks.relative_errors(case, hardware)}
    for name, time_both in (("training", timing.time_training), ("extraction", timing.time_extraction)):
        seconds = time_both(case, hardware)
        timing.reset_between_runs()
        results[name] = seconds | {"ratio": seconds["peer"] / seconds["ours"]}
    weights = case.model(torch.device("meta")).num_parameters(exclude_embeddings=True)
    flops = 6 * weights * sum(map(len, case.examples.tokens))
    results["training"]["share_of_peak"] = flops / results["training"]["ours"] / peak_flops
    return results


def main() -> int:
    """Run the benchmark. Return the exit code, which is 1 if a check's error is above its limit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="use tiny models, which a CPU can run")
    parser.add_argument("--out", type=Path, default=Path("results/gpu.json"), help="the JSON file to write")
    arguments = parser.parse_args()
    hardware = detect_hardware()
    if hardware.is_cpu and not arguments.tiny:
        parser.error("torch sees no GPU. On a CPU, add --tiny.")
    shapes = [SHAPES[name].tiny() if arguments.tiny else SHAPES[name] for name in MODELS]
    rows = 64 if arguments.tiny else 1024
    matrix_size = 256 if arguments.tiny else 8192
    study_sizes = TINY_STUDY_SIZES if arguments.tiny else STUDY_SIZES

    peak_flops = timing.peak_flops(matrix_size, hardware)
    results: dict[str, Any] = hardware.describe() | describe_machine()
    results["matmul_peak_tflops"] = peak_flops / 1e12
    with tempfile.TemporaryDirectory() as scratch:
        cases = [GpuCase(shape, rows, Path(scratch)) for shape in shapes]
        for case in cases:
            results[case.shape.architecture] = measure(case, hardware, peak_flops)
            write_json(arguments.out, results)  # so that a later failure does not lose these results
        results["whole_run"] = timing.time_stages(cases[0], study_sizes)
    write_json(arguments.out, results)
    print(json.dumps(results, indent=1))

    failures = [
        f"{shape.architecture}: {check}"
        for shape in shapes
        for check, error in results[shape.architecture]["errors"].items()
        if not error <= checks.ERROR_LIMITS[check]  # NaN fails too
    ]
    if failures:
        print(f"Error: these checks are above their limits: {', '.join(failures)}.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
