from shortcut_probe.models.shapes import config_for_shape as config_of  # noqa: F401  # FORWARD
from shortcut_probe.models.shapes import save_random_model  # noqa: F401  # FORWARD
