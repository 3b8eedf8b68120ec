"""The front end that records what a NumPy function does to its arguments."""
