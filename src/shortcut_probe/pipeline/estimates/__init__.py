"""What a study will need, and why its jobs have to run."""
