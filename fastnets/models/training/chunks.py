"""Parts of a chunk, which share its memory."""

from collections.abc import Iterator

from fastnets.kernels.examples import Chunk


def rows_of(chunk: Chunk, start: int, stop: int) -> Chunk:
    X, y, weights = chunk.X[start:stop], chunk.y[start:stop], chunk.weights[start:stop]
    return Chunk(X, y, weights, chunk.first + start, chunk.total)


def cut(chunk: Chunk, size: int) -> Iterator[Chunk]:
    return (rows_of(chunk, start, start + size) for start in range(0, len(chunk.X), size))


def head(chunk: Chunk, n_rows: int) -> Chunk:
    """The first rows, as a pass of their own."""
    return rows_of(chunk, 0, n_rows)._replace(first=0, total=min(n_rows, len(chunk.X)))
