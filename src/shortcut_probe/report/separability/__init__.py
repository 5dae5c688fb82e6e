"""The tables and figures of the separability study."""
