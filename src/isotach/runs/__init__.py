"""What surrounds a job: its folder, checkpoints, resuming, provenance, tracking and searches."""
