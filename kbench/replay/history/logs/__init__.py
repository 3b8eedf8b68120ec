"""Says why a statement of a history had its addresses, masks and loop bounds.

`logger` notes every op of one thread in a replay. `questions` finds a node in that log, `reading` a statement
and what steered it, and `describing` their names and values.
"""
