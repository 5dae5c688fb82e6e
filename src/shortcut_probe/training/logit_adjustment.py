from shortcut_probe.training.methods.logit_offsets import LogitAdjustment as LogitAdjustment  # FORWARD
