"""The device that a model runs on and the precision of its arithmetic, decided in one place."""

import ctypes
import os
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

MEGABYTE = 2**20
# Two options of glibc's `mallopt`, by their numbers in malloc.h.
M_TRIM_THRESHOLD = -1  # free memory is returned to the system only beyond this many bytes
M_MMAP_THRESHOLD = -3  # a block of this many bytes or more gets fresh pages of its own


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision to compute in. Weights that are trained are always kept in fp32."""

    device: torch.device
    dtype: torch.dtype  # of the arithmetic: fp32 or bf16

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    def autocast(self) -> torch.autocast:
        """Return a context in which torch computes in bf16 if that is the precision, and else as usual."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """Return the array as a tensor on the device.

        A copy to a GPU goes through pinned memory, so that the host does not have to wait for it.
        """
        tensor = torch.from_numpy(array)
        return tensor if self.is_cpu else tensor.pin_memory().to(self.device, non_blocking=True)

    def describe(self) -> dict[str, str | int]:
        """Return the device's name, the precision and the number of CPU threads, for a job's manifest."""
        return {
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "precision": "bf16" if self.dtype == torch.bfloat16 else "fp32",
            "threads": torch.get_num_threads(),
        }

    def memory_use(self) -> dict[str, int]:
        """Return the most GPU memory that this process's tensors have taken so far, and the GPU's size.

        On a CPU, the result is empty.
        """
        if self.device.type != "cuda":
            return {}
        return {
            "gpu_peak_mb": torch.cuda.max_memory_allocated(self.device) // MEGABYTE,
            "gpu_total_mb": torch.cuda.get_device_properties(self.device).total_memory // MEGABYTE,
        }


@cache
def cpu_info() -> str:
    """Return text that names the processor's maker and features. torch tells them only from version 2.13."""
    details = Path("/proc/cpuinfo")
    return details.read_text() if details.exists() else platform.processor()


def detect_hardware(precision: str = "auto") -> Hardware:
    """Return this process's GPU if there is one, and otherwise the CPU.

    With the precision "auto", bf16 is chosen where the device has it natively, since emulating it is slower
    than fp32. Any other value gives fp32. fp16 is never used, because Gemma overflows it.
    """
    if torch.cuda.is_available():
        # When several processes train one model, each has its own GPU.
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        # cuDNN's attention plans anew for each masked shape, and packed batches seldom repeat one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        device = torch.device("cpu")
        has_bf16 = "amx_bf16" in cpu_info() or "avx512_bf16" in cpu_info()
    return Hardware(device, torch.bfloat16 if has_bf16 and precision == "auto" else torch.float32)


def keep_freed_memory() -> None:
    """Make the process reuse the memory of freed tensors. Call this before any model runs.

    By default, large blocks go back to the system, which must clear every page before it hands it out again.
    """
    # Packed batches seldom repeat a shape, and oneDNN's 1,024 cached kernels would only fragment the heap.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "48")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
