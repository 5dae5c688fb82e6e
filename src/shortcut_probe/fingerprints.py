from shortcut_probe.files import Fingerprints  # noqa: F401  # FORWARD
