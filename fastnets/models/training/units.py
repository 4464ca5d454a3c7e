"""The standard units of a model whose data may arrive in instalments."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastnets.models.data.records import Record, require
from fastnets.models.data.scaling import Moments, Scaling

_TOLERATED_RATIO = 2


@dataclass(frozen=True)
class Units(Record, stored_as="units"):
    moments: Moments
    n_rows: int
    scaling: Scaling

    def check(self) -> None:
        require(len(self.moments.mean) == len(self.scaling) and self.n_rows > 0, "the units")

    def exact_on_constants(self) -> Scaling:
        """For outputs: a centred target that never varied is predicted as it was."""
        return Scaling(self.scaling.shift, self.scaling.scale * self.moments.varies)

    def scales_like(self, other: "Units") -> bool:
        own, others = self.scaling, other.scaling
        return bool(((own.shift == others.shift) & (own.scale == others.scale)).all())


def revised_units(
    before: Units | None,
    moments: Moments,
    n_rows: int,
    scaling_for: Callable[[Moments], Scaling],
    adds: bool,
) -> Units:
    """Units for new rows, which either add to the earlier ones or replace them.

    New units restart the optimiser, so a column keeps its own until they are far off.
    """
    if before is None:
        return Units(moments, n_rows, scaling_for(moments))
    if adds:
        moments, n_rows = Moments.merge([before.moments, moments]), before.n_rows + n_rows
    old, new = before.scaling, scaling_for(moments)
    ratio = np.maximum(old.scale / new.scale, new.scale / old.scale)
    is_off = (ratio > _TOLERATED_RATIO) | (abs(new.shift - old.shift) > new.scale)
    # A scale of 1 stands for raw units, which must be exact, or for a constant, which has no scale.
    is_off |= new.scale == 1
    is_blank = (new.scale == 1) & ~moments.varies
    shift = np.where(is_off, new.shift, old.shift)
    scale = np.where(is_off & ~is_blank, new.scale, old.scale)
    return Units(moments, n_rows, Scaling(shift, scale))
