"""The types that a spec is made of, and how its tables become checked entries."""
