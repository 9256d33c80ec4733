"""From result files to cells and trials, and the axes that tell cells apart."""
