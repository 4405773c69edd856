"""Seeded, simulated weather for demos and tests."""
