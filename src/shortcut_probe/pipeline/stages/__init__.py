"""One thin entry point for each rule of the workflow."""
