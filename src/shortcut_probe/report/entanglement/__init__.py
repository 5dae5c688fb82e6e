"""The tables and figures of the entanglement study."""
