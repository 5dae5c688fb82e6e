"""What goes into a job's cache key."""
