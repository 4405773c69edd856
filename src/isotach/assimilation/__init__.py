"""Ensemble Kalman filters, localization, model error and the cycling callback."""
