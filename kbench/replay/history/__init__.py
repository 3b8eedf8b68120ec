"""Records the history of an element, and redoes it without rounding.

`replays` makes the record, a graph with a node for each value that the element depends on. `history` and
`statements` present it to the analysis, and `rounding` redoes its nodes in float64.

Addresses, masks and loop bounds are no part of that. When one is asked for, `logs` replays one thread again.
"""
