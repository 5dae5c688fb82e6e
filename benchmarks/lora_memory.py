"""Compare the memory that `plan` estimates for a study with LoRA with what its jobs hold, without a GPU.

SmolLM2 is really checked and trained, for two short steps. A model of Llama 3.1 8B's shape has fake tensors,
which have sizes but no values, and goes through one full pass of each kind of job. Both compute in bf16, with
gradient checkpointing. The exit code is 1 if an estimate is too low by more than a twentieth.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForSequenceClassification

from benchmarks.live_tensors import LiveTensors, tensors_on_device
from benchmarks.race import in_new_process
from shortcut_probe.files import write_json
from shortcut_probe.models.bf16_weights import store_in_bf16
from shortcut_probe.models.fast.classifier import TOKEN_BUDGET, Classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.shapes import SHAPES, config_for_shape
from shortcut_probe.models.tokenizing import Tokens
from shortcut_probe.pipeline.estimates.costs import CUDA_MB, Costs
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.manifest import peak_mb
from shortcut_probe.training.lora import add_adapters, trained_weights

RESULTS = Path("results/measured/lora-memory.json")
REAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SHAPED_MODEL = "meta-llama/Llama-3.1-8B"
RANK = 16
ROW_TOKENS = 128
TOLERANCE = 0.05
CPU = torch.device("cpu")
LORA_STUDY = {"ratios": [0.5], "source": "synthetic", "gradient_checkpointing": True}


class ProductsInFp32(TorchDispatchMode):
    """Works out bf16 matrix products in fp32 and rounds them, which is quick on a CPU that lacks bf16."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.mm.default and args[0].dtype == torch.bfloat16:
            return func(args[0].float(), args[1].float()).bfloat16()
        return func(*args, **(kwargs or {}))


def run_for_peaks(job: Job) -> tuple[int, int]:
    """Run a job in bf16. Return the peak bytes of its tensors on the device, and the process's peak MB."""
    has_bf16 = patch("shortcut_probe.models.hardware.cpu_info", lambda: "avx512_bf16")
    with has_bf16, ProductsInFp32(), tensors_on_device() as tensors:
        run_job(job)
    return tensors.peak, peak_mb()


def measure_real_model(results: Path) -> list[dict[str, Any]]:
    """Run a small study up to its training, which reads its snapshots and saves its checkpoint."""
    config = LORA_STUDY | {
        "models": REAL_MODEL,
        "results_dir": results,
        "token_budget": 128,
        "sizes": {"train": 16, "eval": 4, "track": 4, "probe": 20},
        "training": {"lora": RANK, "learning_rate": 2e-4, "epochs": 1, "batch_size": 8, "accumulation": 1},
        "snapshots": {"count": 2},
    }
    plan = Plan(config)
    for stage in ("fetch_model", "fetch_data", "dataset"):
        for job in plan.jobs(stage):
            run_job(job)
    rows = []
    for job in (*plan.jobs("check"), *plan.jobs("finetune")):
        tensor_bytes, host_mb = in_new_process(run_for_peaks, job)
        request_mb = Costs(plan).memory_mb(job, 1) - CUDA_MB  # a run on a CPU does not use that part
        rows.append(
            _row(REAL_MODEL, plan, job, tensor_bytes) | {"host_mb": host_mb, "request_mb": request_mb}
        )
    return rows


def count_shaped_model(results: Path) -> list[dict[str, Any]]:
    """Count the tensors of a full pass in training, and of one in inference in each precision."""
    training = {"lora": RANK, "learning_rate": 2e-4}
    plan = Plan(LORA_STUDY | {"models": SHAPED_MODEL, "results_dir": results, "training": training})
    examples = [Tokens(np.ones(ROW_TOKENS, np.int64))] * (TOKEN_BUDGET // ROW_TOKENS)
    # Fake weights cannot be compared, and count as those of a checkpoint that is stored in bf16.
    with (
        FakeTensorMode(),
        patch("torch.equal", return_value=True),
        patch("torch.nn.Module.to", lambda module, *_, **__: module),  # nor can they be moved
    ):
        model = AutoModelForSequenceClassification.from_config(config_for_shape(SHAPES[SHAPED_MODEL])).eval()
        add_adapters(model, RANK, seed=0)
        store_in_bf16(model, CPU)
        classifier = Classifier(model, Hardware(CPU, torch.bfloat16))
        with torch.no_grad(), LiveTensors() as in_bf16:
            classifier(examples, "all")
        with torch.no_grad(), LiveTensors() as in_fp32:
            Classifier(model, Hardware(CPU, torch.float32))(examples, "all")
        classifier.train().recompute_activations()
        optimizer = torch.optim.AdamW(trained_weights(model).values())
        with LiveTensors() as in_training:
            for _ in range(2):  # in the second pass, the gradients and AdamW's averages are alive
                classifier(examples).logits.sum().backward()
                optimizer.step()
    peaks = {"check": in_fp32.peak, "finetune": in_training.peak, "extract_pretrained": in_bf16.peak}
    return [_row(SHAPED_MODEL, plan, plan.jobs(stage)[0], peak) for stage, peak in peaks.items()]


def _row(model: str, plan: Plan, job: Job, tensor_bytes: int) -> dict[str, Any]:
    """Return a job's counted tensors beside the estimate of its GPU memory."""
    return {
        "model": model,
        "stage": job.stage,
        "tensor_bytes": tensor_bytes,
        "estimated_bytes": Costs(plan).gpu_bytes(job),
    }


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        rows = measure_real_model(Path(name)) + count_shaped_model(Path(name))
    write_json(RESULTS, rows)
    for row in rows:
        print(row)
    return int(any(row["estimated_bytes"] < (1 - TOLERANCE) * row["tensor_bytes"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
