"""What mmrel's necks have in common."""

from abc import ABC, abstractmethod

from torch import nn


class AdditiveNeck(nn.Module, ABC):
    """A neck that adds to the features that it is given. So a checkpoint may lack it."""

    @abstractmethod
    def add_nothing(self) -> None:
        """Set the weights so that the neck returns its input, and can still learn."""
