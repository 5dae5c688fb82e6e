from shortcut_probe.papers.separability.overview import few_label_panels  # noqa: F401  # FORWARD
