"""The separability study: its config, jobs, stages, tables, claims and figures."""
