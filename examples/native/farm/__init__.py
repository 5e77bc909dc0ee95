"""A farm whose crops are updated in C."""

from farm.crops import Crop, Falling, Growing, Ripe

__all__ = ["Crop", "Falling", "Growing", "Ripe"]
