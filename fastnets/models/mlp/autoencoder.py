"""A network that learns to copy its inputs through a narrow layer."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from fastnets.kernels.mlp.layout import SQUARED
from fastnets.models.data.inputs import as_matrix, check_integer
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.base import Transformer
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.mlp.base import Multilayer
from fastnets.models.training.examples import Targets
from fastnets.models.training.iterative import Callback
from fastnets.models.training.schedule import Schedule
from fastnets.runtime import Array


class Autoencoder(ClassNamePrefixFeaturesOutMixin, Transformer, Multilayer):
    """Compresses rows into a few numbers from which a network can rebuild them.

    The parameters that are not listed here, and the attributes, are ``MLPRegressor``'s.

    Parameters
    ----------
    n_components : int, default=2
        The width of the code, whose units are linear.
    hidden_layer_sizes : int or sequence of int, default=(64,)
        The layers from the inputs to the code. The decoder mirrors them.
    activation : str or sequence of str, default="tanh"
        With "identity", or without hidden layers, the code spans the principal components of the
        standardised data; with ``standardize=False`` as well, those of the raw data.
    input_noise : float, default=0.0
        Makes it a denoising autoencoder: the targets stay clean.
    """

    n_components: int

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_layer_sizes: int | Sequence[int] = (64,),
        activation: str | Sequence[str] = "tanh",
        solver: str = "adam",
        alpha: Schedule = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str | Schedule = "auto",
        learning_rate_init: float | str = "auto",
        momentum: float = 0.9,
        max_iter: int = 500,
        tol: float | None = 1e-4,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        shuffle: bool = True,
        warm_start: bool = False,
        init: Any = "auto",
        input_noise: float = 0.0,
        standardize: bool | str = "auto",
        n_shards: int = 1,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Learn to rebuild X. ``y`` is ignored; the rest are as in ``MLPRegressor.fit``."""
        examples = self._read(X, None, sample_weight, partial=False)
        return self._fit(examples, self._read_validation(examples, X_val, X_val), callback)

    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one pass over these rows."""
        return self._fit(self._read(X, None, sample_weight, partial=True), partial=True)

    def transform(self, X: ArrayLike) -> Array:
        """The codes of the rows."""
        X = self._check_X(X)
        return self._encoder_.predict(X, self.n_jobs)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The rows that codes stand for, in the user's units."""
        self._check_fitted()
        X = as_matrix(X, "X")
        if X.shape[1] != self._n_features_out:
            raise ValueError(f"X has {X.shape[1]} columns, but codes have {self._n_features_out}.")
        return self._decoder_.predict(X, self.n_jobs)

    def _publish(self, parameters: Array) -> None:
        super()._publish(parameters)
        n_layers = len(self._architecture_.activations)
        self._encoder_ = self._network_.layers(0, n_layers // 2)
        self._decoder_ = self._network_.layers(n_layers // 2, n_layers)

    @property
    def _n_features_out(self) -> int:
        return self._encoder_.architecture.n_outputs

    def _hidden_layers(self) -> tuple[tuple[int, ...], tuple[str, ...]]:
        sizes, names = super()._hidden_layers()
        code = check_integer(self.n_components, "n_components")
        return (*sizes, code, *sizes[::-1]), (*names, "identity", *names[::-1])

    def _output_layer(self) -> tuple[int, str]:
        return SQUARED, "identity"

    def _targets_for(self, X: Array, y: Any, name: str) -> Targets:
        return Targets(X)

    def _output_scaling(self) -> Scaling:
        return self._y_units_.exact_on_constants() if self.standardize else self._y_units_.scaling
