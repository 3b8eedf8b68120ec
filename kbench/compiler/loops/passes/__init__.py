"""Passes over the syntax tree. Each gives Python that means the same in fewer kinds of statement."""
