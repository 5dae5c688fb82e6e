from shortcut_probe.discovery.from_model import find_misleading_words as misleading  # noqa: F401  # FORWARD
