"""The kinds of file that gridded fields come in."""
