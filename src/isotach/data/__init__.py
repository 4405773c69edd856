"""Readers, simulated data and LightningDataModules."""
