"""Training data as the iterative models read it: in chunks, never copied whole from a file."""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fastnets.kernels.examples import Chunk, Order, Source, Sources, fill_chunk, list_rows
from fastnets.kernels.norm import map_rows
from fastnets.kernels.randomness import add_noise, mix
from fastnets.models.data.arrays import compute_dtype, contiguous, is_native
from fastnets.models.data.inputs import as_matrix, finite
from fastnets.models.data.scaling import Scaling
from fastnets.models.training.chunks import cut, rows_of
from fastnets.runtime import Array, run_tasks
from fastnets.simd import padded

Augment = Callable[[Array, np.random.Generator], Array]
T = TypeVar("T")

_NO_LABELS, _NO_WEIGHTS = np.empty(0, np.intp), np.empty(0)
SAMPLE_ROWS = 512
_PARTS_PER_CHUNK, _NUMBERS_PER_TASK = 3, 2**15
_ROWS_TO_SKIM = 256
_RARE_CLASS = 5  # With fewer rows than this, a class has none to spare.
_NUMBERS_WORTH_A_READER = 2**19
_CACHED_NUMBERS, _NUMBERS_PER_RUN = 2**22, 512


@dataclass(frozen=True)
class Targets:
    """A 2-D table of targets. With ``labels``, example i's are row ``labels[i]`` of it."""

    table: Array
    labels: Array | None = None

    def take(self, rows: Array | slice) -> Array:
        return self.table[rows if self.labels is None else self.labels[rows]]

    def weighted(self, class_factors: Array, weights: Array | None) -> Array:
        factors = class_factors[self.labels]
        return factors if weights is None else np.multiply(factors, weights, factors)

    def on(self, rows: Array | slice) -> "Targets":
        if self.labels is None:
            return Targets(self.table[rows])
        return Targets(self.table, self.labels[rows])


@dataclass(frozen=True)
class Examples:
    """Checked, finite examples in the user's units, and the way to standard ones."""

    X: Array
    y: Targets
    weights: Array | None
    x_scaling: Scaling
    y_scaling: Scaling
    dtype: np.dtype[Any]
    n_jobs: int | None
    order: Order
    mean_weight: float = 1.0
    augment: Augment | None = None
    input_noise: float = 0.0
    listed: Array | None = None
    """The rows of X that ``order`` numbers, if they are not all."""
    x_matrix: Array | None = None
    """A square matrix that maps each standard row."""
    _kept: dict[int, Chunk] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        n_rows, n_held, is_held, *_ = self.order
        return n_held if is_held else n_rows - n_held

    def split(self, fraction: float, spares_rare: bool = False) -> tuple["Examples", "Examples"]:
        """The examples to train on, and those held out, which may spare the rarest classes."""
        if len(self) < 2:
            raise ValueError("Early stopping cannot split 1 sample; pass X_val and y_val.")
        order = self.order._replace(n_held=min(max(round(fraction * len(self)), 1), len(self) - 1))
        parts = replace(self, order=order), replace(self, order=order._replace(is_held=True))
        if spares_rare and self.y.labels is not None:
            counts = self.reduce(_class_sizes, operator.add)
            is_rare = (counts > 0) & (counts < _RARE_CLASS)
            parts = self._sparing(is_rare, parts) if is_rare.any() else parts
        if self.weights is not None and not all(part._has_weight() for part in parts):
            raise ValueError(
                "Early stopping cannot split so few rows of non-zero weight; pass X_val and y_val."
            )
        return parts

    def _sparing(
        self, is_rare: Array, parts: tuple["Examples", "Examples"]
    ) -> tuple["Examples", "Examples"]:
        """The split with the rare classes' rows all in training, unless that leaves none held."""
        list_rows(parts[1].order, 0, held := np.empty(len(parts[1]), np.intp))
        held = held[~is_rare[np.asarray(self.y.labels)[held]]]
        if len(held) in (0, len(parts[1])):
            return parts
        first, second = (
            replace(self, listed=rows, order=Order(len(rows), seed=self.order.seed))
            for rows in (np.delete(np.arange(len(self)), held), held)
        )
        return first, second

    def _has_weight(self) -> bool:
        return any(chunk.weights.any() for chunk in self.chunks(_ROWS_TO_SKIM))

    def effective_size(self) -> float:
        """About how many rows of equal weight would tell as much."""
        if self.weights is None:
            return len(self)
        weights = self.sample().weights.astype(np.float64)
        return len(self) * float(weights.mean() ** 2 / ((weights**2).mean() or 1))

    def with_rows(self, X: Array, y: Targets, weights: Array | None) -> "Examples":
        """Other rows, which this process holds, to be read in the same way."""
        shared = {each.name: getattr(self, each.name) for each in fields(Examples) if each.init}
        order = Order(len(X), seed=self.order.seed)
        return replace(Examples(**shared), X=X, y=y, weights=weights, order=order, listed=None)

    def on(self, rows: Array) -> "Examples":
        """A copy of some rows of X, whether or not they are held out."""
        weights = None if self.weights is None else self.weights[rows]
        return self.with_rows(self.X[rows], self.y.on(rows), weights)

    def reduce(self, function: Callable[["Examples"], T], merge: Callable[[T, T], T]) -> T:
        """Applies a function to each machine's examples, and merges the results in order."""
        return function(self)

    def sample(self, n_rows: int = SAMPLE_ROWS) -> Chunk:
        """Up to ``n_rows`` examples, always the same ones."""
        n_rows = min(n_rows, len(self))
        chunk = self._empty_chunk(n_rows)._replace(total=n_rows)
        self._fill(
            self.order._replace(shuffle=0 if n_rows < len(self) else -1), chunk, None, self.n_jobs
        )
        return chunk

    def chunks(
        self, size: int, epoch: int | None = None, shuffle: bool = False, read_ahead: bool = False
    ) -> Iterator[Chunk]:
        """One pass. Only that of an ``epoch`` is augmented. A chunk lasts until the next comes.

        With ``read_ahead``, another thread fills the next chunk while this one is in use.
        """
        is_fresh = epoch is not None and (self.augment is not None or self.input_noise > 0)
        if len(self) <= size and not (shuffle or is_fresh):
            if not self._kept:
                self._kept[0] = self.sample(len(self))
            yield self._kept[0]
            return
        order = self.order._replace(shuffle=1 + (epoch or 0) if shuffle else -1, run=self._run())
        is_long = len(self) > 2 * size and self.X.size > _NUMBERS_WORTH_A_READER
        read_ahead = read_ahead and is_long and self.augment is None
        buffers = [self._empty_chunk(min(size, len(self))) for _ in range(1 + read_ahead)]

        def chunk_at(first: int) -> Chunk:
            buffer = buffers[first // size % len(buffers)]._replace(first=first, total=len(self))
            return rows_of(buffer, 0, len(self) - first)

        def key_of(chunk: Chunk) -> int:
            return mix(mix(order.seed, epoch), chunk.first)

        def filled(chunk: Chunk) -> Chunk:
            self._fill(
                order, chunk, key_of(chunk) if is_fresh and self.augment else None, self.n_jobs
            )
            return chunk

        empty = map(chunk_at, range(0, len(self), size))
        for chunk in self._read_ahead(order, empty) if read_ahead else map(filled, empty):
            if is_fresh and self.input_noise:
                add_noise(chunk.X, self.input_noise, key_of(chunk), chunk.X)
            yield chunk

    def _read_ahead(self, order: Order, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Fills each chunk in parts. Those that the reader has not begun in time are taken back."""
        ready = None
        with ThreadPoolExecutor(1) as reader:
            for chunk in chunks:
                parts = list(cut(chunk, -(-len(chunk.X) // _PARTS_PER_CHUNK)))
                futures = [reader.submit(self._fill, order, part, None, 1) for part in parts]
                if ready is not None:
                    yield ready
                for part, future in zip(parts[::-1], futures[::-1], strict=True):
                    if future.cancel():
                        self._fill(order, part, None, 1)
                    else:
                        future.result()
                ready = chunk
        yield chunk

    def _run(self) -> int:
        is_cached = self.X.size <= _CACHED_NUMBERS
        return 1 if is_cached else min(max(_NUMBERS_PER_RUN // self.X.shape[1], 1), 16)

    def _empty_chunk(self, n: int) -> Chunk:
        shapes = (n, self.X.shape[1]), (n, self.y.table.shape[1]), n
        X, y, weights = (np.empty(shape, self.dtype) for shape in shapes)
        return Chunk(X, y, weights, 0, n)

    @cached_property
    def _sources(self) -> tuple[Source, Source, Array, Source]:
        labels = _NO_LABELS if self.y.labels is None else self.y.labels
        weights = _NO_WEIGHTS if self.weights is None else self.weights
        return (
            source_of(self.X, self.x_scaling),
            source_of(self.y.table, self.y_scaling),
            labels,
            Source(weights, np.zeros(1), np.array([1 / self.mean_weight])),
        )

    def _fill(
        self, order: Order, chunk: Chunk, augment_key: int | None, n_jobs: int | None
    ) -> None:
        X, y, labels, weights = self._sources
        first, rows = chunk.first, np.empty(len(chunk.X), np.intp)
        is_readable = is_native(X.values) and is_native(y.values) and self.listed is None
        if augment_key is not None or not is_readable:
            list_rows(order, first, rows)
            rows = rows if self.listed is None else self.listed[rows]
            X = X._replace(values=self._fresh_rows(rows, augment_key))
            y = y._replace(values=contiguous(self.y.take(rows), compute_dtype(y.values)))
            if self.weights is not None:
                weights = weights._replace(values=self.weights[rows])
            order, first, labels = Order(len(rows)), 0, _NO_LABELS
        rows_per_task = (
            len(rows) if n_jobs == 1 else max(_NUMBERS_PER_TASK // X.values.shape[1], 16)
        )
        arguments = order, first, Sources(X, y, labels, weights), rows, chunk, rows_per_task
        run_tasks(fill_chunk, -(-len(rows) // rows_per_task), *arguments, n_jobs=n_jobs)
        if self.weights is not None and not chunk.weights.all():
            # A row without weight may hold any placeholder, and 0 times an overflow is NaN.
            chunk.X[chunk.weights == 0] = chunk.y[chunk.weights == 0] = 0
        if self.x_matrix is not None:
            chunk.X[:] = map_rows(chunk.X, self.x_matrix.astype(self.dtype), n_jobs)

    def _fresh_rows(self, rows: Array, augment_key: int | None) -> Array:
        X = contiguous(self.X[rows], compute_dtype(self.X))
        if self.augment is None or augment_key is None:
            return X
        name = "The result of augment"
        fresh = as_matrix(self.augment(X, np.random.default_rng(augment_key % 2**64)), name)
        if fresh.shape != X.shape:
            raise ValueError(f"{name} has shape {fresh.shape}, but its input had {X.shape}.")
        return finite(fresh, name, X.dtype)


def _class_sizes(examples: Examples) -> Array:
    return np.bincount(np.asarray(examples.y.labels), minlength=len(examples.y.table))


def source_of(values: Array, scaling: Scaling) -> Source:
    return Source(values, padded(scaling.shift), padded(1 / scaling.scale))
