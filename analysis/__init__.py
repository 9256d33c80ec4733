"""Tables, figures and reports from a sweep's results. Names load on first use; torch and Ray never do."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
