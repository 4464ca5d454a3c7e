"""What a network's outputs stand for: y as rows of targets, and outputs as labels again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.utils.class_weight import compute_class_weight

from fastnets.models.data.arrays import for_random_access, row_slices
from fastnets.models.data.frames import BadCell
from fastnets.models.data.inputs import check_choice, refuse_non_finite
from fastnets.models.data.records import Record, require
from fastnets.models.estimator.base import as_labels, as_targets, require_targets
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array


@dataclass(frozen=True)
class Values(Record, stored_as="values"):
    """Real targets, in the shape of a row of y."""

    shape: tuple[int, ...]
    are_counts: bool = False

    @classmethod
    def of(cls, y: Any, n_rows: int) -> Self:
        return cls(require_targets(y, n_rows).shape[1:])

    @property
    def n_outputs(self) -> int:
        return math.prod(self.shape)

    def targets(self, X: Array, y: Any, name: str) -> Targets:
        y = as_targets(y, len(X), name)
        if math.prod(y.shape[1:]) != self.n_outputs:
            raise ValueError(
                f"{name} has rows of shape {y.shape[1:]}, but the model's is {self.shape}."
            )
        if self.are_counts and y.min() < 0:
            raise ValueError(
                f"loss='poisson' needs counts or rates, but {name} has negative values."
            )
        return Targets(for_random_access(y.reshape(len(y), -1)))


@dataclass(frozen=True)
class OwnInputs(Values, stored_as="own_inputs"):
    """An autoencoder's targets."""

    def targets(self, X: Array, y: Any, name: str) -> Targets:
        return Targets(X)


@dataclass(frozen=True)
class Classes(Record, stored_as="classes"):
    """``form`` is "labels" (one for each row), "multilabel" (0s and 1s) or "distributions"."""

    names: Array
    form: str
    has_one_output: bool = False
    """Whether one output, the chance of the second class, stands for two."""

    def check(self) -> None:
        check_choice(self.form, "The form of y", ("labels", "multilabel", "distributions"))
        require(self.names.ndim == 1 and (len(self.names) == 2 or not self.has_one_output), "y")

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

    @property
    def n_outputs(self) -> int:
        return len(self.names) - self.has_one_output

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_outputs,)

    def confirmed(self, known: Any) -> Self:
        """A later ``partial_fit`` must list the same classes, or none."""
        is_bound = known is not None and self.form == "labels"
        if is_bound and not np.array_equal(np.unique(known), self.names):
            raise ValueError(f"classes is {known}, but was {self.names} in the first call.")
        return self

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

    def targets(self, X: Array, y: Any, name: str) -> Targets:
        """A column for each output."""
        if self.form != "labels":
            return Targets(for_random_access(self.table(y, len(X), name)))
        table = np.eye(len(self.names), self.n_outputs, -self.has_one_output, np.float32)
        return Targets(table, self.numbers(y, len(X), name))

    def decide(self, outputs_of: Callable[[Array], Array], X: Array) -> Array:
        """Each row's class, or its row of 0 and 1 for multilabel targets."""
        blocks = row_slices(len(X), 8 * len(self.names))
        try:
            parts = [self._decide(outputs_of(X[rows])) for rows in blocks]
        except BadCell:
            refuse_non_finite(X, "X")  # With the row's number in X, and not in its block.
            raise
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _decide(self, outputs: Array) -> Array:
        if self.form == "multilabel":
            return (outputs > 0.5).astype(np.intp)
        return self.names.take(outputs[:, 0] > 0.5 if self.has_one_output else outputs.argmax(1))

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

    def posteriors(self, logits: Array) -> Array:
        """From outputs that were fitted by cross-entropy. None is exactly 0."""
        found = expit(logits) if self.form == "multilabel" else softmax(logits, axis=1)
        return found.clip(np.finfo(found.dtype).tiny)

    def posterior_slopes(self, posteriors: Array, slopes: Array) -> Array:
        """Their derivatives, from the logits' own along a last axis."""
        p = posteriors[:, :, None]
        if self.form == "multilabel" or self.has_one_output:
            return p * (1 - p) * slopes
        return p * (slopes - (p * slopes).sum(axis=1, keepdims=True))

    def factors(self, class_weight: Any, totals: Array) -> Array:
        """Each class's weight, from its rows' total. An absent one is left out of "balanced"."""
        if not isinstance(class_weight, str):
            return compute_class_weight(class_weight, classes=self.names, y=self.names)
        present, factors = np.flatnonzero(totals), np.zeros(len(totals))
        factors[present] = compute_class_weight(
            class_weight, classes=present, y=present, sample_weight=totals[present]
        )
        return factors


Outputs = Values | Classes
