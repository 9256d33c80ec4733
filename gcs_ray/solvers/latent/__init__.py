"""The loops of `lm`, `adam` and `negation`.

A *rule* (rules.py) is one solver's iteration, with its settings. A *start* is one run of a rule from one latent. An
*engine* runs starts for a batch of trials, and there are two, which must agree:

- The compiled engine (compiled/) is numba. It takes one trial at a time, under a fully connected network on a CPU.
- The slot engine (slot_engine.py) is torch. It takes many trials at once, under any decoder and on any device.

Begin reading at restarts.py, which takes each trial through its starts on the engine that choice.py picks.
The names that this package exports are loaded on first use, so that a spec can be checked without torch or numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
