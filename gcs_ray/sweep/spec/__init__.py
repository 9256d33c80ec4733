"""From a spec to a checked grid of cells, each with an identity."""
