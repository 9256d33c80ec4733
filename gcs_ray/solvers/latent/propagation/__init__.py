"""Expectation propagation under a fully connected decoder, in torch, for a batch of trials on any device.

loop.py is the iteration, which `ep` and `lm`'s restarts share. It knows the decoder through blur.py, and the
measurements through comparison.py. posterior.py turns its result into a signal, a spread and an expected error.
"""
