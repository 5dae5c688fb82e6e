from shortcut_probe.discovery.scan.result import write_words  # noqa: F401  # FORWARD
