"""`[[solvers]]`: each file is the kind of that name. The loops that the iterative ones share are in engines/."""
