from shortcut_probe.data.source_rows import own_source_rows as own_rows  # noqa: F401  # FORWARD
