"""The device and the precision, decided in one place."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the arithmetic; weights are always fp32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def describe(self) -> dict[str, str | int]:
        return {
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "precision": "bf16" if self.dtype == torch.bfloat16 else "fp32",
            "threads": torch.get_num_threads(),
        }


def detect_hardware(precision: str = "auto") -> Hardware:
    """bf16 only where it is native, since emulation is slower than fp32. Never fp16: Gemma overflows it."""
    if torch.cuda.is_available():
        device, native = torch.device("cuda"), torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        device, native = torch.device("cpu"), any(capabilities.get(f) for f in ("amx_bf16", "avx512_bf16"))
    return Hardware(device, torch.bfloat16 if native and precision == "auto" else torch.float32)
