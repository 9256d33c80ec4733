"""Two engines that run the same rules: compiled by numba, and batched in torch. Names load on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
