"""The graph IR: operations on whole arrays."""
