from shortcut_probe.auditing.judging.reliance import Reliance as Reliance  # FORWARD
