"""The draws that decisions carry, which need not be in memory until they are read."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ppts.kernels.machine import Array

type Reader = Callable[[Array], Mapping[str, Any]]


class LazyDraw(Mapping[str, Any]):
    """The point ``source[index]`` by variable name. The source is any small handle on points."""

    __slots__ = ("_index", "_reader", "_source")

    def __init__(self, reader: Reader, source: Any, index: int) -> None:
        self._reader, self._source, self._index = reader, source, index

    @property
    def point(self) -> Array:
        """The whole flat point."""
        return self._source[self._index]

    def __getitem__(self, name: str) -> Any:
        return self._reader(self.point)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader(self.point))

    def __len__(self) -> int:
        return len(self._reader(self.point))

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # The point travels, and not the sampler behind it.
        return LazyDraw, (self._reader, [self.point.copy()], 0)


class Redrawn:
    """A source of points that keeps one chunk of them, and draws any other again.

    Parameters
    ----------
    draw : callable
        From the index of a chunk's first point to its points, always the same.
    chunk : int
        Points in a chunk.
    """

    def __init__(self, draw: Callable[[int], Array], chunk: int) -> None:
        self._draw, self._chunk = draw, chunk
        self._held: tuple[int, Any] = -1, None

    def __getitem__(self, index: int) -> Array:
        first, (held, points) = index - index % self._chunk, self._held
        if held != first:
            self._held = _, points = first, self._draw(first)
        return points[index - first]


class Pieces:
    """Points too many to hold at once: each pass over them draws the same pieces again.

    Parameters
    ----------
    start : callable
        Gives a function from a count to so many more points, always the same ones.
    count, piece : int
        Points in all, and in a piece.
    """

    def __init__(self, start: Callable[[], Callable[[int], Array]], count: int, piece: int) -> None:
        self._start, self._count, self._piece = start, count, piece

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Array]:
        draw = self._start()
        for first in range(0, self._count, self._piece):
            yield draw(min(self._piece, self._count - first))
