"""The solvers that draw from the posterior under a denoising prior."""
