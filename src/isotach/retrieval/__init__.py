"""Models that estimate fields from images, or from the same fields with holes."""
