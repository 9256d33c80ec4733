"""Compressed sensing with generative priors. Names load on first use, so importing this loads neither torch nor Ray."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
