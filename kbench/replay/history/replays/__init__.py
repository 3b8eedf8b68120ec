"""The two replays behind a history. The first finds its slice, and the second records that as a graph."""
