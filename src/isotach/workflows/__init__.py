"""Whole jobs, one to a file: what notebooks and the command line call."""
