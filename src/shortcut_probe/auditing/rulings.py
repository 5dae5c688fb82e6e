from shortcut_probe.auditing.judging.rulings import match_rulings as ruled_by  # noqa: F401  # FORWARD
