"""Readers of tables: station reports and observations."""
