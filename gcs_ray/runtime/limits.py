"""Sizes past which work is refused, or takes another path."""

MOST_TRIALS = 50_000_000
MOST_CELLS = 250_000
# The variants of one entry of a spec, and the values in one range.
MOST_VARIANTS = 10_000
MOST_ITERATIONS = 10_000_000
MOST_RESTARTS = 10_000
# The arrays of one trial, or the weights of a random network.
TRIAL_BYTES = 4 * 2**30
# The compiled engine writes a measurement out as a matrix only if that has at most this many entries.
LARGEST_TABLE = 2**25
# Past this many latent entries, the secant method keeps its last SECANT_MEMORY steps in place of a k x k matrix.
LARGEST_DENSE_LATENT = 512
SECANT_MEMORY = 32
