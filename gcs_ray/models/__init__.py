"""The torch modules behind the priors, and their weights. Names load on first use, since they need torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
