"""The audit's third step: turning the measured cues into the lines of its result, as `policy` directs."""
