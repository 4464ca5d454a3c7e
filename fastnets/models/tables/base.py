"""What the estimators of raw tables share."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastnets.models.estimator.base import Estimator
from fastnets.models.tables.table import Table


class TableEstimator(Estimator):
    """Takes a ``Table`` where the others take an array."""

    def _start_table(self, X: Any) -> Table:
        table = Table(X)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = table.shape[1]
        if table.has_text_names:
            self.feature_names_in_ = np.array(table.names, object)
        return table

    def _check_table(self, X: Any, was_frame: bool, name: str = "X") -> Table:
        """Two frames are matched by name, and anything else by position."""
        table = Table(X, name)
        if not (table.names and was_frame):
            validate_data(
                self, X if table.names else table.data, reset=False, skip_check_array=True
            )
        return table

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
