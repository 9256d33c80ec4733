"""What theory predicts, to be drawn beside the data."""
