"""The Digital Typhoon archive, and its images paired with gridded fields."""
