from shortcut_probe.training.methods.leace import ErasedRefit as ErasedRefit  # FORWARD
from shortcut_probe.training.methods.leace import erasing_projection as erase  # noqa: F401  # FORWARD
