"""`[[signals]]`: each file is the kind of that name."""
