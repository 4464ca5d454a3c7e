"""Exact nearest neighbours, as a scikit-learn estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix

from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import check_choice, check_integer, check_real, finite_copy
from fastnets.models.estimator.base import Estimator
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.neighbors.fitted import NeighborsFit
from fastnets.models.neighbors.queries import Ragged, Search, nearest, within
from fastnets.models.neighbors.search import ALGORITHMS
from fastnets.models.neighbors.space import SearchSpace
from fastnets.runtime import Array, thread_count

_GRAPH_MODES = "connectivity", "distance"


class NeighborsEstimator(Estimator):
    """Stores the rows of a fit, and finds the k nearest of them."""

    n_neighbors: int
    algorithm: str
    metric: str
    norm: ArrayLike | None
    n_jobs: int | None

    _fitted: NeighborsFit

    points_ = learned()
    n_samples_fit_ = learned()

    def _store(self, X: Array, dtype: Any = None, **targets: Any) -> None:
        check_integer(self.n_neighbors, "n_neighbors")
        check_choice(self.algorithm, "algorithm", ALGORITHMS)
        thread_count(self.n_jobs)
        points = finite_copy(X, "X", compute_dtype(X), self.n_jobs)
        space = SearchSpace.of(self.metric, self.norm, points)
        self._fitted = NeighborsFit(points, space, (dtype or points.dtype).name, **targets)
        self._search(None)  # Builds the index.

    def _search(self, X: ArrayLike | None) -> Search:
        queries = None if X is None else self._check_X(X)
        return self._fitted.search(queries, self.algorithm, self.n_jobs)

    def _nearest(self, X: ArrayLike | None, n_neighbors: int | None) -> Neighbors:
        return nearest(self._search(X), self.n_neighbors if n_neighbors is None else n_neighbors)

    @naming_columns
    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the nearest fitted rows, in order of distance and then of index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            The queries. By default they are the fitted rows, and none is its own neighbour.
        n_neighbors : int, optional
            Overrides the model's.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances, indices : ndarray of shape (n_queries, n_neighbors)
        """
        distances, indices = self._nearest(X, n_neighbors)
        return (distances, indices) if return_distance else indices

    @naming_columns
    def kneighbors_graph(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> csr_matrix:
        """The result of ``kneighbors`` as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors
            As in ``kneighbors``.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or its length, in float64. A length of 0 is stored explicitly.

        Returns
        -------
        csr_matrix of shape (n_queries, n_samples_fit)
        """
        check_choice(mode, "mode", _GRAPH_MODES)
        found = Ragged.of(self._nearest(X, n_neighbors))
        return found.graph(self.n_samples_fit_, mode == "distance")


class NearestNeighbors(NeighborsEstimator):
    """Exact search for the k nearest rows, or for all within a radius. Ties go to the lower index.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default k of ``kneighbors``.
    radius : float, default=1.0
        The default radius of ``radius_neighbors``.
    algorithm : {"auto", "kd_tree", "brute"}, default="auto"
        All give the same answer. "auto" tries a few queries on a small tree before it chooses.
    metric : {"euclidean", "manhattan", "chebyshev", "cosine"}, default="euclidean"
        "l2", "l1" and "cityblock" are other names for the first two. The cosine distance is
        1 − cos θ, and is 1 between a row of zeros and any row.
    norm : array-like of shape (n_components, n_features), optional
        A matrix C. The metric is applied to Cx in place of x.
    n_jobs : int, optional
        The number of threads. None or -1 uses every core.

    Attributes
    ----------
    points_ : ndarray of shape (n_samples_fit, n_features)
        A copy of the fitted rows.
    n_samples_fit_ : int
        Their number.

    Examples
    --------
    >>> NearestNeighbors(2).fit([[0.0], [1.0], [3.0]]).kneighbors([[2.5]])
    (array([[0.5, 1.5]]), array([[2, 1]]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        metric: str = "euclidean",
        norm: ArrayLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.metric = metric
        self.norm = norm
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Store and index the rows to be searched.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : ignored
            Present for pipelines.
        """
        check_real(self.radius, "radius", "[0, inf]")
        self._store(self._start_fit(X))
        return self

    @naming_columns
    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the fitted rows within a radius, the boundary included.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            The queries. By default they are the fitted rows, and none is its own neighbour.
        radius : float, optional
            Overrides the model's.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        sort_results : bool, default=False
            Whether to order the neighbours by distance and then by index. Otherwise they come in
            the order that is quickest.

        Returns
        -------
        distances, indices : ndarray of shape (n_queries,)
            Object arrays, which hold one array for each query.
        """
        found = self._within(X, radius, sort_results)
        indices = found.split(found.indices)
        return (found.split(found.distances), indices) if return_distance else indices

    @naming_columns
    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> csr_matrix:
        """The result of ``radius_neighbors`` as a sparse matrix.

        Parameters
        ----------
        X, radius, sort_results
            As in ``radius_neighbors``.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or its length, in float64. A length of 0 is stored explicitly.

        Returns
        -------
        csr_matrix of shape (n_queries, n_samples_fit)
        """
        check_choice(mode, "mode", _GRAPH_MODES)
        return self._within(X, radius, sort_results).graph(self.n_samples_fit_, mode == "distance")

    def _within(self, X: ArrayLike | None, radius: float | None, by_distance: bool) -> Ragged:
        radius = check_real(self.radius if radius is None else radius, "radius", "[0, inf]")
        return within(self._search(X), radius, by_distance)
