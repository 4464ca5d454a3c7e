"""A network that learns to copy its inputs through a narrow layer."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import as_matrix, check_integer
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Transformer
from fastnets.models.estimator.outputs import OwnInputs
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.mlp.base import Multilayer
from fastnets.models.training.reading import Reading, TrainingData
from fastnets.models.training.schedule import Schedule
from fastnets.models.training.trainable import Call, Callback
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
        return self._fit(Call(X, None, sample_weight, X_val, X_val, callback))

    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one pass over these rows."""
        return self._fit(Call(X, None, sample_weight, is_partial=True))

    @naming_columns
    def transform(self, X: ArrayLike) -> Array:
        """The codes of the rows."""
        return self._fitted.halves[0].predict(self._check_X(X), self.n_jobs)

    @naming_columns
    def inverse_transform(self, X: ArrayLike) -> Array:
        """The rows that codes stand for, in the user's units."""
        X = as_matrix(X, "X")
        if X.shape[1] != self._n_features_out:
            raise ValueError(f"X has {X.shape[1]} columns, but codes have {self._n_features_out}.")
        return self._fitted.halves[1].predict(X, self.n_jobs)

    @property
    def _n_features_out(self) -> int:
        return self._fitted.halves[0].architecture.n_outputs

    def _hidden_layers(self) -> tuple[tuple[int, ...], tuple[str, ...]]:
        sizes, names = super()._hidden_layers()
        code = check_integer(self.n_components, "n_components")
        return (*sizes, code, *sizes[::-1]), (*names, "identity", *names[::-1])

    def _reading(self, data: TrainingData, known: Any, call: Call) -> Reading:
        return Reading(OwnInputs((self.n_features_in_,)), self._x_scaling, self._y_scaling)

    def _y_scaling(self, moments: Moments) -> Scaling:
        return self._plain_scaling(moments.as_features())

    def _output_layer(self, outputs: Any) -> tuple[str, str]:
        return "squared_error", "identity"
