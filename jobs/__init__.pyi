from .submission import Submitted as Submitted
from .submission import submit as submit
