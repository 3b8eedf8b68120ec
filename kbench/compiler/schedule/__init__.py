"""Decides how a nest is spread over blocks and threads."""
