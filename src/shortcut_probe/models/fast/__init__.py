"""Packing and kernels. Each is used only where it gives the results of plain transformers."""
