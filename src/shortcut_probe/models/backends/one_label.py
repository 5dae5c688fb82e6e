from shortcut_probe.models.backends.classifier import OneLabelPredictor  # noqa: F401  # FORWARD
