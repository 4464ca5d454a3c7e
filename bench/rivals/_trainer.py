"""What the JAX and PyTorch networks share."""

from types import SimpleNamespace

import numpy as np


class Trainer:
    """Subclasses give `train(X, targets)` and `outputs(X)`, on two-dimensional arrays."""

    def __init__(self, classify=False, **settings):
        self.classify = classify
        self.settings = SimpleNamespace(**{"momentum": 0.0, "convolution": None} | settings)

    def fit(self, X, y):
        size = self.settings.batch_size
        self.batch_size = len(X) if size == "full" else min(size, len(X))
        self.train(
            X, np.eye(y.max() + 1, dtype=X.dtype)[y] if self.classify else y.reshape(len(y), -1)
        )
        return self

    def predict(self, X):
        outputs = np.asarray(self.outputs(X))
        return outputs.argmax(axis=1) if self.classify else outputs.squeeze()
