"""The analysis step of each filter, and the linear algebra behind it."""
