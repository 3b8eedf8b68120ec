"""Turns a group of graph nodes into one nest of loops."""
