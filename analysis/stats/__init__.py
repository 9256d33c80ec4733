"""Success rates, means, transitions and comparisons, with their intervals."""
