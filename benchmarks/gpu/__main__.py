"""Checks the GPU path against the CPU, times it, and writes the figures as JSON."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu import checks, timing
from benchmarks.gpu.shapes import SIZES, Shape
from benchmarks.race import machine
from shortcut_probe.files import write_json
from shortcut_probe.models.hardware import Hardware, detect_hardware

SWEEP = {"train": 2000, "eval": 500, "probe": 100, "track": 500}
TINY_SWEEP = {"train": 40, "eval": 20, "probe": 20, "track": 8}


def measure(shape: Shape, hardware: Hardware, peak: float) -> dict[str, Any]:
    found: dict[str, Any] = {"errors": checks.errors(shape, hardware)}
    for work in (timing.training, timing.extraction):
        seconds = work(shape, hardware)
        timing.clear()
        found[work.__name__] = seconds | {"ratio": seconds["peer"] / seconds["ours"]}
    weights = shape.model(torch.device("meta")).num_parameters(exclude_embeddings=True)
    flops = 6 * weights * sum(map(len, shape.examples.tokens))
    found["training"]["share_of_peak"] = flops / found["training"]["ours"] / peak
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny models, for which a CPU will do")
    parser.add_argument("--out", type=Path, default=Path("results/gpu.json"))
    arguments, hardware = parser.parse_args(), detect_hardware()
    if hardware.is_cpu and not arguments.tiny:
        parser.error("torch sees no GPU. On a CPU, add --tiny.")
    peak = timing.peak_flops(256 if arguments.tiny else 8192, hardware)
    results: dict[str, Any] = hardware.describe() | machine() | {"matmul_peak_tflops": peak / 1e12}
    with tempfile.TemporaryDirectory() as scratch:
        shapes = [
            Shape(*((size.tiny(), 64) if arguments.tiny else (size, 1024)), Path(scratch)) for size in SIZES
        ]
        for shape in shapes:
            results[shape.size.architecture] = measure(shape, hardware, peak)
            write_json(arguments.out, results)
        results["whole_run"] = timing.whole_run(shapes[0], hardware, TINY_SWEEP if arguments.tiny else SWEEP)
    write_json(arguments.out, results)
    print(json.dumps(results, indent=1))
    faults = [
        f"{name}: {check}"
        for name in (size.architecture for size in SIZES)
        for check, error in results[name]["errors"].items()
        if not error <= checks.LIMITS[check]
    ]
    if faults:
        print(f"Error: these differ from the CPU's: {', '.join(faults)}.", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
