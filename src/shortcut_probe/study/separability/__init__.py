"""The separability study: its config, jobs and outputs."""
