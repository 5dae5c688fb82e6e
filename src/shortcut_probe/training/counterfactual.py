from shortcut_probe.training.methods.counterfactual import Counterfactual as Counterfactual  # FORWARD
from shortcut_probe.training.methods.counterfactual import PairedForms as PairedForms  # FORWARD
