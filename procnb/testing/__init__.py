"""Testing flows: one step alone, a whole recorded run under today's code, and a stand-in for a model."""

from procnb.testing.alone import Called, call
from procnb.testing.replaying import replay
from procnb.testing.scripted import stand_in

__all__ = ["Called", "call", "replay", "stand_in"]
