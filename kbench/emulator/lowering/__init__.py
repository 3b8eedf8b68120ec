"""Turns a PTX entry point, and all that it calls, into a program for the machine."""
