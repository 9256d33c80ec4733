"""What `gcs-ray inspect` prints and draws, from the diagnostics."""
