"""The CPU-sized studies behind docs/results.md."""
