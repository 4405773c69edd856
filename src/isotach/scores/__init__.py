"""Scores, their intervals and the scores table."""
