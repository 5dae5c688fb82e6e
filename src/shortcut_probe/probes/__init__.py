"""Linear probes: arrays in, numbers out."""
