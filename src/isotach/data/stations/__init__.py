"""Station reports: readers, quality control, and their match with fields."""
