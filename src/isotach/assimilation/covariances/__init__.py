"""The background covariance: its sample, static part, model error and inflation."""
