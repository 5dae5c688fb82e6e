from shortcut_probe.training.loop import LOSS_COLUMNS as COLUMNS  # noqa: F401  # FORWARD
from shortcut_probe.training.run import Diverged as Diverged  # FORWARD
