"""What text from production shows, with few labels or none."""
