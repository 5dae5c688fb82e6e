"""The entanglement study: its config, jobs, stages, tables, claims and figures."""
