from .compiled.engine import CompiledEngine as CompiledEngine
from .compiled.engine import generate_compiled as generate_compiled
from .restarts import descend_with_restarts as descend_with_restarts
from .slot_engine import SlotEngine as SlotEngine
