"""Tables and figures. Reads tables only, never a model."""
