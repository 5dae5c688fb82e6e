"""The scan, which ranks the cues that predict the label in a file. It needs no model."""
