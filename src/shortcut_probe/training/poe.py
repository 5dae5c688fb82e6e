from shortcut_probe.training.methods.logit_offsets import ProductOfExperts as ProductOfExperts  # FORWARD
