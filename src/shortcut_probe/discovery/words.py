from shortcut_probe.discovery.finders import SCAN_FINDINGS as FINDINGS  # noqa: F401  # FORWARD
