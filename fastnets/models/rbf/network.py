"""RBF networks for regression and classification."""

from collections.abc import Mapping
from typing import Any, Self, cast

from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fastnets.models.data.arrays import row_slices
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import check_choice
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Classifier, Regressor
from fastnets.models.estimator.outputs import Classes, Outputs
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.rbf.base import RBFNetwork, can_step
from fastnets.models.training.reading import TrainingData
from fastnets.models.training.trainable import Call
from fastnets.models.tuning.bars import check_interval, interval
from fastnets.runtime import Array


class RBFNetworkRegressor(Regressor, RBFNetwork):
    """A sum of radial units, z = b + Σⱼ wⱼ φ(‖x − tⱼ‖), for one or many targets.

    Parameters
    ----------
    n_centers : int or "auto", default="auto"
        "auto" grows with the square root of the rows: up to 1,000 for linear solvers, else 256.
        Fine detail in the targets may raise it fourfold. There are never more centres than
        distinct rows.
    centers : {"kmeans", "random"} or array-like of shape (n_centers, n_features)
        Where the centres are, or start, in the units of X.
    kernel : str, default="auto"
        Any radial function of ``kernel_matrix``. "auto" chooses one for a linear solve with round
        units and no given ``sigma``, and is otherwise "gaussian".
    sigma : float, "auto" or "dmax", default="auto"
        The width, or starting width. For linear solvers "auto" is tuned to the targets; for the
        others it is the gap between centres. "dmax" is d_max / √(2m).
    norm : "auto", "diagonal", "full", None or array-like of shape (k, n_features), default="auto"
        The matrix C of the distance ‖C(x − t)‖. "auto" learns it in ``fit``, if the units are round
        and ``sigma`` is "auto". The next two force a form, and None is Euclidean.
    covariance : {"spherical", "diagonal", "full"}, default="spherical"
        Each unit's shape. Gradient steps learn it; linear solvers take it from the nearest rows.
    alpha : float, "auto", "loo", "gcv" or "validation", default="auto"
        Weighs the penalty against the sum of squared errors. The penalty is wᵀG₀w for linear
        solvers with a positive definite kernel and equal units, and otherwise ‖w‖². "auto" is 0 for
        "svd", "sgd" and "adam", and "loo" for the rest. "sgd" and "adam" also take a schedule.
    fit_intercept : bool, default=True
        The intercept is never penalised.
    solver : {"auto", "direct", "svd", "cg", "sgd", "adam", "hybrid"}, default="auto"
        The first three are linear: they find only the weights, from (GᵀG + αG₀)w = Gᵀy, as G⁺y, or
        by conjugate gradients. "sgd" and "adam" train weights, centres and widths together.
        "hybrid" solves for the weights before each epoch of Adam, and after the last. "auto" is
        "hybrid" unless the units are spherical; then "adam" if a batch size, a rate or shards are
        given; and otherwise "direct", or "cg" for many thousands of centres.
    learning_rate_init : float, three floats or "auto", default="auto"
        Three are for the weights, the centres and the widths. Zero holds a group still.
    batch_size, learning_rate, momentum, shuffle, max_iter, tol, early_stopping, \
validation_fraction, n_iter_no_change, n_shards
        As for ``MLPRegressor``, but by default ``max_iter=200``, ``tol=1e-3`` and
        ``n_iter_no_change=10``. Linear solvers use only ``validation_fraction``.
    warm_start : bool, default=False
        Go on from the fitted network. Linear solvers keep its hidden layer.
    standardize : bool or "auto", default="auto"
        "auto" scales the features unless ``sigma`` or ``norm`` is in numbers, and always scales
        the targets.
    random_state : int, RandomState or Generator, optional
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    centers_ : ndarray of shape (n_centers_, n_features)
    sigmas_ : ndarray of shape (n_centers_,), or (n_centers_, n_features) unless spherical
        In the distance of ``norm_``.
    norm_ : ndarray of shape (k, n_features)
        The C in use, in the units of X.
    kernel_ : str
    precisions_ : ndarray of shape (n_centers_, n_features, n_features)
        Inverse covariances, in the units of X.
    coef_ : ndarray of shape (n_centers_,) or (n_targets, n_centers_)
    intercept_ : float or ndarray of shape (n_targets,)
    alpha_ : float, or ndarray of shape (n_targets,) if the targets need different ones
    alphas_, alpha_errors_ : ndarray
        The alphas that a linear solve tried, and their mean squared errors on scaled targets.
    n_centers_, n_iter_ : int
    solver_ : str
    loss_curve_, validation_curve_ : list of float
    """

    @available_if(can_step)
    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One epoch over these rows, by Adam unless ``solver="sgd"``.

        The first call places the centres, unless ``fit`` has. The arguments are those of ``fit``.
        """
        return self._fit(Call(X, y, sample_weight, is_partial=True))

    @naming_columns
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The targets of the rows of X, shaped like those of ``fit``.

        With ``return_std``, also the standard deviation of the fitted function at each. The first
        use calibrates it, on a sample of the training rows that the model keeps.
        """
        X = self._check_X(X)
        values = self._fitted.predict(X, self.n_jobs)
        return (values, self._fitted.deviations(X, False, self.n_jobs)) if return_std else values

    @naming_columns
    def predict_interval(
        self, X: ArrayLike, confidence: float = 0.95, kind: str = "prediction"
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an interval around each prediction.

        ``kind`` is "prediction" for a new observation of weight 1, or "confidence" for the mean.
        """
        (confidence, adds_noise), X = check_interval(confidence, kind), self._check_X(X)
        fit, n_jobs = self._fitted, self.n_jobs
        reaches = fit.bars(n_jobs).reaches(confidence, adds_noise)
        return interval(fit.predict(X, n_jobs), fit.deviations(X, adds_noise, n_jobs), reaches)

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict``, with a last axis for the features."""
        return self._fitted.gradient(self._check_X(X), self.n_jobs)

    def _outputs(self, data: TrainingData, known: Any, call: Call) -> Outputs:
        return known or data.values()

    def _y_scaling(self, moments: Moments) -> Scaling:
        if not self.standardize:
            return super()._y_scaling(moments)
        return Scaling.standard(moments, centered=self.fit_intercept)


class RBFNetworkClassifier(Classifier, RBFNetwork):
    """An RBF network with an output for each class.

    y may hold one label of any type for each row, rows of 0 and 1 (multilabel), or rows of
    probabilities that sum to 1. The parameters and attributes are those of
    ``RBFNetworkRegressor``, and:

    Parameters
    ----------
    loss : {"log_loss", "squared_error"}, default="log_loss"
        Cross-entropy of softmax outputs, or of logistic ones for multilabel y. Or the squared error
        on targets of 0 and 1, which is quicker, but gives no true probabilities.
    class_weight : dict or "balanced", optional

    Attributes
    ----------
    classes_ : ndarray
    """

    loss: str

    classes_ = learned("outputs.names")

    def __init__(
        self,
        n_centers: int | str = "auto",
        *,
        centers: ArrayLike | str = "kmeans",
        kernel: str = "auto",
        sigma: float | str = "auto",
        norm: ArrayLike | str | None = "auto",
        covariance: str = "spherical",
        loss: str = "log_loss",
        class_weight: Mapping[Any, float] | str | None = None,
        alpha: Any = "auto",
        fit_intercept: bool = True,
        solver: str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: Any = "auto",
        learning_rate: Any = "auto",
        momentum: float = 0.9,
        shuffle: bool = True,
        max_iter: int = 200,
        tol: float | None = 1e-3,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        n_shards: int = 1,
        standardize: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

    @available_if(can_step)
    @all_or_nothing
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """One epoch over these rows. The first call needs ``classes`` if y lacks some."""
        return self._fit(Call(X, y, sample_weight, classes=classes, is_partial=True))

    @naming_columns
    def decision_function(self, X: ArrayLike) -> Array:
        """The outputs. For two classes, the second less the first; for multilabel y, 0 is even."""
        outputs = self._fitted.predict(self._check_X(X), self.n_jobs)
        if self._classes.form == "multilabel":
            return outputs - 0.5 if self._has_squared_error else outputs
        return outputs[:, 1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs

    @naming_columns
    def predict(self, X: ArrayLike) -> Array:
        """The class with the largest output, or a row of 0 and 1 for multilabel targets."""
        return self._classes.decide(self._probabilities, self._check_X(X))

    @naming_columns
    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class. Squared-error outputs are clipped at 0 and normalised."""
        return self._probabilities(self._check_X(X))

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict_proba(X)``, with a last axis for the features."""
        X, classes = self._check_X(X), self._classes
        outputs, slopes = (
            self._fitted.predict(X, self.n_jobs),
            self._fitted.gradient(X, self.n_jobs),
        )
        if self._has_squared_error:
            return classes.probability_slopes(outputs, slopes)
        return classes.posterior_slopes(classes.posteriors(outputs), slopes)

    def _probabilities(self, X: Array) -> Array:
        outputs, classes = self._fitted.predict(X, self.n_jobs), self._classes
        convert = classes.probabilities if self._has_squared_error else classes.posteriors
        for rows in row_slices(len(outputs), outputs[0].nbytes):
            outputs[rows] = convert(outputs[rows])
        return outputs

    def _loss(self, outputs: Any) -> str:
        check_choice(self.loss, "loss", ("log_loss", "squared_error"))
        if self.loss == "squared_error":
            return self.loss
        return "logistic" if outputs.form == "multilabel" else "softmax"

    @property
    def _has_squared_error(self) -> bool:
        return self._fitted.loss == "squared_error"

    @property
    def _classes(self) -> Classes:
        return cast(Classes, self._fitted.outputs)

    def _outputs(self, data: TrainingData, known: Any, call: Call) -> Outputs:
        return known.confirmed(call.classes) if known else data.classes(call.classes)
