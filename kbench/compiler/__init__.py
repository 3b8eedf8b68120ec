"""Turns NumPy and loop functions into kernels, one small pass at a time."""
