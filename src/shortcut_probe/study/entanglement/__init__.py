"""The entanglement study: its config, jobs and outputs."""
