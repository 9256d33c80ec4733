"""Random numbers that are the same on every machine and in any batch."""
