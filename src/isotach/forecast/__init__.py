"""Transition models, which step a state forward in time."""
