"""Observations, simulated or reported, and the operators that link them to the state."""
