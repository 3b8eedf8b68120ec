"""Reverse-mode differentiation of graphs and of loops, and the finite differences that check it."""
