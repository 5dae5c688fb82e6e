from shortcut_probe.models.inference import without_dropout  # noqa: F401  # FORWARD
