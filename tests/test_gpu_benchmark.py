"""The GPU benchmark's command, which `--tiny` lets a CPU run."""

import json
import subprocess
import sys

from support.studies import ROOT


def test_the_gpu_benchmark_checks_and_times_tiny_models_on_any_machine(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--tiny", "--out", tmp_path / "gpu.json"]
    subprocess.run(command, cwd=ROOT, check=True)
    results = json.loads((tmp_path / "gpu.json").read_text())
    for name in ("llama", "gemma3_text", "bert"):
        assert results[name]["errors"]["gradients"] < 1e-3
        assert set(results[name]["training"]) == {"ours", "peer", "ratio", "share_of_peak"}
    assert {"finetune", "probe"} <= set(results["whole_run"])
