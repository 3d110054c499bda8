"""Berth from Python: nested maps, loops and reductions on NumPy's arrays, compiled, placed and explained."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from . import api
from .api import DataError, Error, GraphError, OutOfMemoryError, PlacementError, RunError, UsageError
from .compiling import Function, explain, grad, jit, value_and_grad
from .control import colocate, cond, device, fori_loop, map, scan, while_loop
from .functions import *
from .report import Report
from .session import Model, load, parse
from .values import Value, op
from .variables import Variable

__version__ = api.decoded(api.c.version())
