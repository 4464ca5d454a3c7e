"""An RBF network, as ``train`` sees it."""

from dataclasses import dataclass, replace

import numpy as np

from fastnets.kernels.rbf import training as kernels
from fastnets.kernels.rbf.losses import LOSSES
from fastnets.kernels.rbf.network import positions, steps_per_row
from fastnets.models.data.arrays import as_weights
from fastnets.models.data.inputs import is_auto
from fastnets.models.rbf.fitted import Penalty
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.linear_solve import LinearSolve
from fastnets.models.rbf.rates import Sizes, check_rates
from fastnets.models.rbf.sampling import FEW_ROWS
from fastnets.models.training.descent import Descent
from fastnets.models.training.examples import Examples
from fastnets.models.training.schedule import Settings
from fastnets.models.training.train import Family
from fastnets.models.training.trainer import Learner
from fastnets.runtime import Array

_LOGIT_PACE = 4  # Cross-entropy curves at most a quarter as much as the squared error.


@dataclass
class RBFSteps(Family):
    """Training begins with ``layer`` and ``weights``, and updates the last two fields."""

    layer: HiddenLayer
    weights: Array
    fit_intercept: bool
    loss: str
    hybrid: LinearSolve | None
    """Finds the weights anew before each epoch."""
    penalty: Penalty
    sizes: Sizes | None

    def start(self, examples: Examples) -> Array:
        return self.layer.flat(self.weights)

    def learner(self, examples: Examples, settings: Settings) -> Learner:
        weights, centers, shapes = self._rates(examples, settings)
        rates = kernels.Rates(weights, centers, shapes, weights * self.fit_intercept)
        is_per_sample = settings.batch_size == 1 and self.layer.covariance == "spherical"
        is_per_sample &= self.loss == "squared_error"
        return rbf_learner(
            self.layer, self.weights, rates, self.loss, examples.dtype, is_per_sample
        )

    def rate(self, examples: Examples, settings: Settings) -> float:
        return 1.0  # The learner has the three rates.

    def before_epoch(self, descent: Descent) -> float:
        if self.hybrid:
            examples = descent.trainer.examples
            descent.move_to(self.solved(descent.progress.last, examples, descent.validation))
        else:
            self.penalty = replace(self.penalty, alpha=super().before_epoch(descent))
        return self.penalty.alpha

    def solved(self, parameters: Array, examples: Examples, validation: Examples | None) -> Array:
        """The parameters with the best output weights for their hidden layer."""
        assert self.hybrid
        layer, output = self.layer.unflat(parameters)
        problem = layer, examples.sample(FEW_ROWS), examples
        if self.loss != "squared_error" and output.any():
            output = self.hybrid.improved(*problem, output, self.penalty.alpha)
        else:
            squares = self.hybrid(*problem, validation)
            found, self.penalty = self.hybrid.for_loss(*problem, validation, squares)
            output = found.output
        return as_weights(layer.flat(output), examples.dtype)

    def _rates(self, examples: Examples, settings: Settings) -> tuple[float, ...]:
        """For the weights, the centres and the shapes."""
        if not is_auto(settings.learning_rate_init):
            return check_rates(settings.learning_rate_init)
        if self.sizes is None:
            self.sizes = Sizes.of(self.layer, self.weights, examples.sample().X, examples.n_jobs)
        if settings.solver == "sgd":
            weights, *others = self.sizes.for_sgd(settings.batch_size, settings.momentum)
        else:
            weights, *others = self.sizes.for_adam(settings.batch_size, self.hybrid is not None)
        return weights * (1 if self.loss == "squared_error" else _LOGIT_PACE), *others


def rbf_learner(
    layer: HiddenLayer,
    weights: Array,
    rates: kernels.Rates,
    loss: str,
    dtype: np.dtype,
    is_per_sample: bool,
) -> Learner:
    network = layer.packed(dtype, weights).network
    layout, places = network.layout, positions(network.layout, dtype)
    return Learner(
        kernels.Trainable(network, rates, kernels.panels_per_group(layout), LOSSES[loss]),
        kernels.train_batches,
        kernels.train_samples if is_per_sample else None,
        places,
        layout.size,
        kernels.scratch_size(layout, dtype),
        steps_per_row(layout),
        places < layout.centers_at,
    )
