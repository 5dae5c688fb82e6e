from shortcut_probe.training.methods.groupdro import GroupDro as GroupDro  # FORWARD
