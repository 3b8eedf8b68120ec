"""Turn a bound program into source text."""
