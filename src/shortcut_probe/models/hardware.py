"""The device and the precision, decided in one place."""

import ctypes
import os
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the arithmetic; weights are always fp32

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """From pinned memory, a copy to a GPU does not make the host wait."""
        tensor = torch.from_numpy(array)
        return tensor if self.is_cpu else tensor.pin_memory().to(self.device, non_blocking=True)

    def describe(self) -> dict[str, str | int]:
        return {
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "precision": "bf16" if self.dtype == torch.bfloat16 else "fp32",
            "threads": torch.get_num_threads(),
        }

    def memory_use(self) -> dict[str, int]:
        """Return the most GPU memory that this process's tensors have taken so far, and the GPU's size."""
        if self.device.type != "cuda":
            return {}
        return {
            "gpu_peak_mb": torch.cuda.max_memory_allocated(self.device) >> 20,
            "gpu_total_mb": torch.cuda.get_device_properties(self.device).total_memory >> 20,
        }


@cache
def cpu_info() -> str:
    """The processor's maker and features. torch tells them only from version 2.13."""
    details = Path("/proc/cpuinfo")
    return details.read_text() if details.exists() else platform.processor()


def detect_hardware(precision: str = "auto") -> Hardware:
    """bf16 only where it is native, since emulation is slower than fp32. Never fp16: Gemma overflows it."""
    if torch.cuda.is_available():
        # Of several processes, each has its own GPU.
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        # cuDNN's attention plans anew for each masked shape, and packed batches seldom repeat one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        device, native = torch.device("cpu"), any(flag in cpu_info() for flag in ("amx_bf16", "avx512_bf16"))
    return Hardware(device, torch.bfloat16 if native and precision == "auto" else torch.float32)


def keep_freed_memory() -> None:
    """Make tensors reuse memory, since the kernel must clear each fresh page.

    Call it before any model runs.
    """
    # Packed batches seldom repeat a shape, and oneDNN's 1,024 cached kernels would only fragment the heap.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "48")
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        set_option = ctypes.CDLL(None).mallopt
        set_option(trim_threshold, 2**31 - 1)
        set_option(mmap_threshold, 2**25)
