"""The optimiser step."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Optimizer:
    """Plain, momentum, Nesterov or Adam steps of one array."""

    rate: float
    solver: str = "sgd"
    momentum: float = 0.0
    nesterov: bool = False
    velocity: np.ndarray | float = 0.0
    squares: np.ndarray | float = 0.0
    steps: int = 0

    def move(self, gradient: np.ndarray) -> np.ndarray:
        """What to add to the parameters."""
        self.steps += 1
        if self.solver == "adam":
            self.velocity = 0.9 * self.velocity + 0.1 * gradient
            self.squares = 0.999 * self.squares + 0.001 * gradient**2
            rate = self.rate * (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
            return -rate * self.velocity / (np.sqrt(self.squares) + 1e-8)
        self.velocity = velocity = self.momentum * self.velocity - self.rate * gradient
        return self.momentum * velocity - self.rate * gradient if self.nesterov else velocity
