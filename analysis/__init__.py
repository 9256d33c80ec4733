"""Tables, figures and reports from a sweep's results.

`load` reads an output into a pandas frame, and the functions for tables and figures take that frame. Every table keeps
the sentences that belong under it in `table.attrs["notes"]`. This package imports neither torch nor Ray.
"""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
