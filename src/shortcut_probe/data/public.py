# isort: skip_file
from shortcut_probe.data.source_rows import read_split  # noqa: F401  # FORWARD
from shortcut_probe.data.source_rows import repository_tables  # noqa: F401  # FORWARD
from shortcut_probe.data.source_rows import with_our_names  # noqa: F401  # FORWARD
