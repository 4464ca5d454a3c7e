"""Ready values for ``fit(augment=)``, for rows that are images or signals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from fastnets.models.data.inputs import check_integer, check_real
from fastnets.models.mlp.architecture import image_dimensions
from fastnets.runtime import Array

_ANGLES = 16


@dataclass(frozen=True)
class RandomShift:
    """Moves each image by whole pixels, repeating its edge.

    Parameters
    ----------
    image_shape : (length,), (rows, columns) or (rows, columns, channels)
    max_shift : int, default=1
        The most pixels in each direction.
    """

    image_shape: Any
    max_shift: int = 1

    def __call__(self, X: Array, rng: np.random.Generator) -> Array:
        """A shifted copy of each row."""
        shape = image_dimensions(self.image_shape, X.shape[1])
        reach = check_integer(self.max_shift, "max_shift", 0)
        reaches = [min(reach, size - 1) for size in shape[:2]]
        margins = [(0, 0), *((r, r) for r in reaches), (0, 0)]
        padded = np.pad(X.reshape(-1, *shape), margins, mode="edge")
        views = np.lib.stride_tricks.sliding_window_view(padded, shape, axis=(1, 2, 3))
        down, right = (rng.integers(2 * r + 1, size=len(X)) for r in reaches)
        return views[np.arange(len(X)), down, right, 0].reshape(X.shape)


@dataclass(frozen=True)
class RandomRotation:
    """Turns each image about its centre, with linear interpolation, repeating its edge.

    Parameters
    ----------
    image_shape : (rows, columns) or (rows, columns, channels)
    max_degrees : float, default=10.0
    """

    image_shape: Any
    max_degrees: float = 10.0

    def __call__(self, X: Array, rng: np.random.Generator) -> Array:
        """A rotated copy of each row."""
        shape = image_dimensions(self.image_shape, X.shape[1])
        limit = check_real(self.max_degrees, "max_degrees", "[0, 180]")
        if shape[0] == 1:
            raise ValueError(f"A signal of shape {self.image_shape!r} cannot be rotated.")
        images = X.reshape(-1, *shape)
        turned = np.empty(images.shape, np.result_type(X, np.float32))
        # Images share a few fresh angles, since a call for each would cost more than its work.
        for rows in np.array_split(rng.permutation(len(X)), min(_ANGLES, len(X))):
            angle = rng.uniform(-limit, limit)
            turned[rows] = ndimage.rotate(
                images[rows],
                angle,
                (1, 2),
                reshape=False,
                output=turned.dtype,
                order=1,
                mode="nearest",
            )
        return turned.reshape(X.shape)
