"""Redoes a history without its rounding, and estimates the error that the rounding made."""
