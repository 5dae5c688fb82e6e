"""From a model with shortcuts to one without, and the proof of it."""
