"""`[[solvers]]`: each kind is in the file of its name, and each family of kinds in a folder."""
