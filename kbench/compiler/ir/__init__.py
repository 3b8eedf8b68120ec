"""The loop IR: what a program is made of, and the tools that passes share."""
