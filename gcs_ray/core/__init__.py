"""What every other part builds on: the contracts of the five kinds, identity, random draws and the stored format."""
