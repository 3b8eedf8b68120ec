"""Compiles a small subset of Python to machine code, so that the emulator needs no C compiler."""
