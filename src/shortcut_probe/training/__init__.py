"""One fine-tuning loop, and the methods that hook into it."""
