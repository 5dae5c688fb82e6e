"""`shortcut-probe audit`: from a classifier and a labelled file to a verdict and a repair."""
