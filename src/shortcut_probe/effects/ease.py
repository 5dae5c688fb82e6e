from shortcut_probe.effects.contrasts import WordEvidence as Ease  # noqa: F401  # FORWARD
