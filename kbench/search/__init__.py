"""The calls that try many runs: probe, sweep, bisect and locate."""
