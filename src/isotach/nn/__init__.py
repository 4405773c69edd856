"""Plain torch layers and networks."""
