"""Finding what, in labelled text, predicts the label. No model, no torch."""
