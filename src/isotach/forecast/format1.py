"""What format 1 leaves unsaid. It stands apart, since the command line reads it without torch."""

PLAIN_UNET = {"gated": False, "noise": 0, "anomalies": False}
