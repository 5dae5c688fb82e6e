from shortcut_probe.discovery.from_model import screen_swaps as swaps  # noqa: F401  # FORWARD
