"""The front end for `@kb.kernel`: from Python loops to the loop IR."""
