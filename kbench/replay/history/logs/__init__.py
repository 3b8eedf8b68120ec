"""Logs every op of one thread, to say why a statement of a history had its addresses and conditions."""
