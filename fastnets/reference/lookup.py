"""The lookup layer as what it stands for: a dense layer on thermometer codes and one-hot levels."""

from dataclasses import dataclass

import numpy as np

from fastnets.reference.mlp import Network

Array = np.ndarray


def find_places(knots: Array, values: Array) -> Array:
    return np.where(np.isnan(values), len(knots), np.interp(values, knots, np.arange(len(knots))))


@dataclass
class Code:
    """One input's code, with a column for each knot and a last one for a missing value."""

    anchor: int
    steps: Array
    """The height of each column. The anchor's is not used."""
    heights: Array | None = None
    """For a number: what it counts as at each knot, which is 0 at the anchor."""

    def parts(self, places: Array) -> tuple[Array, Array]:
        """The line, which fills the anchor's column, and the steps, which fill the others."""
        columns, place = np.arange(len(self.steps)), places[:, None]
        line, bits = np.zeros((len(places), len(columns))), 1.0 * (place == columns)
        if self.heights is not None:
            is_known, knots = places < columns[-1], columns[:-1]
            reach = np.where(knots > self.anchor, place - knots, knots - place) + 1
            bits[is_known, :-1] = reach[is_known].clip(0, 1)
            line[is_known, self.anchor] = np.interp(places[is_known], knots, self.heights)
        return line, bits * self.steps * (columns != self.anchor)


@dataclass
class LookupNetwork:
    codes: list[Code]
    rows: Array
    biases: Array
    scales: Array
    """Shape (inputs, 2): for the line, and for the steps."""
    dense: Network
    """The first of its activations is also the lookup's."""

    def _parts(self, places: Array) -> list[tuple[Array, Array]]:
        return [code.parts(column) for code, column in zip(self.codes, places.T, strict=True)]

    def _inputs(self, places: Array) -> Array:
        pairs = zip(self._parts(places), self.scales, strict=True)
        return np.hstack([line * scale[0] + steps * scale[1] for (line, steps), scale in pairs])

    def _whole(self) -> Network:
        dense = self.dense
        activations = [dense.activations[0], *dense.activations]
        coefs, intercepts = [self.rows, *dense.coefs], [self.biases, *dense.intercepts]
        return Network(coefs, intercepts, activations, dense.loss)

    def outputs(self, places: Array) -> Array:
        return self._whole().outputs(self._inputs(places))

    def loss_and_gradient(
        self, places: Array, targets: Array, weights: Array
    ) -> tuple[float, list[Array]]:
        """The gradients of the dense coefs and intercepts, the rows, the biases and the scales."""
        # The gradient for the unscaled parts comes free from columns whose weights are zero.
        parts = [np.hstack(each) for each in zip(*self._parts(places), strict=True)]
        whole = self._whole()
        whole.coefs[0] = np.vstack([self.rows, 0 * self.rows, 0 * self.rows])
        inputs = np.hstack([self._inputs(places), *parts])
        loss, gradients = whole.loss_and_gradient(inputs, targets, weights)
        biases, (rows, *unscaled) = gradients.pop(len(whole.coefs)), np.split(gradients.pop(0), 3)
        firsts = np.cumsum([0, *(len(code.steps) for code in self.codes[:-1])])
        scales = [np.add.reduceat((each * self.rows).sum(axis=1), firsts) for each in unscaled]
        return loss, [*gradients, rows, biases, np.column_stack(scales)]
