from shortcut_probe.files import TABLE_ENDINGS  # noqa: F401, I001  # FORWARD
from shortcut_probe.files import is_data_set_id  # noqa: F401  # FORWARD
