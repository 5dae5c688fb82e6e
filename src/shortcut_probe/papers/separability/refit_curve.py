from shortcut_probe.papers.separability.probing import refit_curve  # noqa: F401  # FORWARD
from shortcut_probe.papers.separability.probing import split_challenge_rows as split  # noqa: F401  # FORWARD
