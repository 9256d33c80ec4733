from .compiled.engine import CompiledEngine as CompiledEngine
from .compiled.engine import generate_compiled as generate_compiled
from .slot_engine import SlotEngine as SlotEngine
from .starts import descend_with_restarts as descend_with_restarts
