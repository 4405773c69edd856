"""Paired samples, (sample, y, x): what every retrieval model trains on."""
