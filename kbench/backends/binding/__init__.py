"""Checks a run's arguments and sizes against the kernel, and makes a `Job` of them."""
