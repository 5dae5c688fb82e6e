# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.insertion import ANYWHERE  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.insertion import END  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.insertion import START  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.insertion import Insertable  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.insertion import insert_phrase as put  # noqa: F401  # FORWARD
