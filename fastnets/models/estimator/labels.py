"""Class labels as rows of targets, and scores as labels again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight

from fastnets.models.data.arrays import for_random_access, row_slices
from fastnets.models.estimator.base import as_labels, as_targets, require_targets
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array


@dataclass(frozen=True)
class Classes:
    """``form`` is "labels" (one for each row), "multilabel" (0s and 1s) or "distributions"."""

    names: Array
    form: str

    @classmethod
    def of(cls, y: Any, n_rows: int, known: Any = None) -> Self:
        """``known`` lists every class, for when y may lack some."""
        table = require_targets(y, n_rows)
        if table.ndim == 2 and table.shape[1] > 1:
            table = as_targets(table, n_rows)
            form = "multilabel" if ((table == 0) | (table == 1)).all() else "distributions"
            return cls(np.arange(table.shape[1]), form)
        labels = as_labels(y, n_rows) if known is None else as_labels(known, len(known), "classes")
        return cls(np.unique(labels), "labels")

    def numbers(self, y: Any, n_rows: int, name: str) -> Array:
        """Each label's place in ``names``."""
        labels = as_labels(y, n_rows, name)
        places = {label: place for place, label in enumerate(self.names.tolist())}
        numbers = np.empty(n_rows, np.intp)
        for rows in row_slices(n_rows, 40):  # Sorting takes about that many bytes for each.
            found, inverse = np.unique(labels[rows], return_inverse=True)
            if unknown := [label for label in found.tolist() if label not in places]:
                raise ValueError(
                    f"{name} has labels that are not among the classes: {unknown[:5]}."
                )
            numbers[rows] = np.array([places[label] for label in found.tolist()])[inverse]
        return numbers

    def table(self, y: Any, n_rows: int, name: str) -> Array:
        table = as_targets(y, n_rows, name)
        if table.shape[1:] != self.names.shape:
            raise ValueError(f"{name} must have {len(self.names)} columns, but is {table.shape}.")
        sums_to_one = self.form == "multilabel" or np.allclose(table.sum(axis=1), 1, atol=1e-3)
        if table.min() < 0 or table.max() > 1 or not sums_to_one:
            raise ValueError(
                f"A 2-D {name} must hold only 0 and 1 (multilabel), or rows of probabilities that "
                "sum to 1. Multioutput multiclass targets are not supported."
            )
        return table

    def targets(self, y: Any, n_rows: int, name: str) -> Targets:
        """A column for each class."""
        if self.form != "labels":
            return Targets(for_random_access(self.table(y, n_rows, name)))
        return Targets(np.eye(len(self.names), dtype=np.float32), self.numbers(y, n_rows, name))

    def decide(self, outputs: Array) -> Array:
        """The class with the largest output, or a row of 0 and 1 for multilabel targets."""
        if self.form == "multilabel":
            return (outputs > 0.5).astype(np.intp)
        return self.names.take(outputs.argmax(axis=1))

    def probabilities(self, outputs: Array) -> Array:
        """From outputs that were fitted by squared error: clipped at 0, and normalised."""
        if self.form == "multilabel":
            return outputs.clip(np.finfo(outputs.dtype).tiny, 1 - np.finfo(outputs.dtype).epsneg)
        shares = outputs.clip(0)
        # Where no output is positive, the largest still wins.
        is_empty = ~shares.any(axis=1)
        shares[is_empty, outputs[is_empty].argmax(axis=1)] = 1
        return shares / shares.sum(axis=1, keepdims=True)

    def probability_slopes(self, outputs: Array, slopes: Array) -> Array:
        """The derivatives of ``probabilities``, from the outputs' own along a last axis."""
        outputs = outputs[:, :, None]
        if self.form == "multilabel":
            return slopes * ((outputs > 0) & (outputs < 1))
        slopes, shares = slopes * (outputs > 0), outputs.clip(0)
        total = shares.sum(axis=1, keepdims=True)
        total[total == 0] = 1
        return (slopes - shares / total * slopes.sum(axis=1, keepdims=True)) / total

    def weights(self, class_weight: Any, numbers: Array, sample_weight: Array | None) -> Array:
        """One weight for each row. A class that no row has does not count towards "balanced"."""
        totals = np.bincount(numbers, sample_weight, len(self.names))
        present = np.flatnonzero(totals)
        factors = np.zeros(len(totals))
        if isinstance(class_weight, str):
            factors[present] = compute_class_weight(
                class_weight, classes=present, y=present, sample_weight=totals[present]
            )
        else:
            factors = compute_class_weight(class_weight, classes=self.names, y=self.names)
        weights = factors[numbers]
        return weights if sample_weight is None else np.multiply(weights, sample_weight, weights)


class NetworkClassifier(ClassifierMixin):
    """Learns its classes from the first y that it sees, or from ``partial_fit``'s ``classes``."""

    _classes_: Classes

    def _targets(self, y: Any, n_rows: int, name: str) -> Targets:
        if "_classes_" not in vars(self):
            self._classes_ = Classes.of(y, n_rows, vars(self).get("_announced"))
            self.classes_ = self._classes_.names
        return self._classes_.targets(y, n_rows, name)

    @contextmanager
    def _announcing(self, classes: Any) -> Iterator[None]:
        """Surrounds the reading of y. Later calls must announce the same classes, or none."""
        known = vars(self).get("_classes_")
        is_bound = classes is not None and known is not None and known.form == "labels"
        if is_bound and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes is {classes}, but was {self.classes_} in the first call.")
        self._announced = classes
        try:
            yield
        finally:
            del self._announced

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
