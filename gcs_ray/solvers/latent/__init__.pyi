from .compiled.decoding import generate_compiled as generate_compiled
from .compiled.engine import CompiledEngine as CompiledEngine
from .slot_engine import SlotEngine as SlotEngine
from .starts import descend_with_restarts as descend_with_restarts
