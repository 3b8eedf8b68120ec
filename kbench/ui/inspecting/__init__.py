"""Turns a run or a program into the data that the views draw. `inspector` answers their questions."""
