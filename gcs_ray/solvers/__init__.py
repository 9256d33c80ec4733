"""`[[solvers]]`: each file is the kind of that name, and those that begin with an underscore are shared by several.

The loops of `lm`, `adam` and `negation` are in engines/.
"""
