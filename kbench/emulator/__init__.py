"""Runs PTX on the CPU, checking every access."""
