"""Whole jobs, checkpoints and run folders: what notebooks and the command line call."""
