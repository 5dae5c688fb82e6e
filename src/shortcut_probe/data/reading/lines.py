from shortcut_probe.data.reading.decoding import read_lines  # noqa: F401  # FORWARD
