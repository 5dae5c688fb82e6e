from shortcut_probe.papers.separability.probing import refit_curve  # noqa: F401, I001  # FORWARD
from shortcut_probe.papers.separability.probing import split  # noqa: F401  # FORWARD
