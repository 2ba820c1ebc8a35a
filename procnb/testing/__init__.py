"""Testing flows: one step alone, or a whole recorded run under today's code."""

from procnb.testing.alone import Called, call
from procnb.testing.replaying import replay

__all__ = ["Called", "call", "replay"]
