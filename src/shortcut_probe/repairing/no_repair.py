from shortcut_probe.repairing.proof.no_repair import without_targets as without_targets  # FORWARD
