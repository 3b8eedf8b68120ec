"""The two replays behind a history.

`recording` drives them, and `events` numbers their events alike. In the first, `tracer` notes lanes and
addresses, and `slicer` then goes back through them to find what the element depends on. In the second,
`recorder` makes a node for each such value, and `collecting` condenses the older nodes of a long history.
"""
