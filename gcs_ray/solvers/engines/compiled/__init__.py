"""The CPU path for ReLU stacks: one trial at a time, compiled by numba."""
