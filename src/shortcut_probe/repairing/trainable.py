from shortcut_probe.repairing.steps.trainable import trainable_base as from_base  # noqa: F401  # FORWARD
from shortcut_probe.repairing.steps.trainable import trainable_copy as own_weights  # noqa: F401  # FORWARD
