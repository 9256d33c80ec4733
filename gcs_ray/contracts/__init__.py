"""What the five sorts of kind must do, and the objects that they hand to each other."""
