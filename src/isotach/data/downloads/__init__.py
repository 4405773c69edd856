"""Public archives that need no account."""
