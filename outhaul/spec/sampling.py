"""`sample`: a repeatable draw from the combinations of a step's table and sweep."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod

from outhaul.errors import BadInput
from outhaul.spec.axes import Axis, with_constants
from outhaul.spec.ranges import RangeRows, parse_count
from outhaul.spec.sweep_keys import Sample
from outhaul.spec.template import Row


def sample_axis(axes: Sequence[Axis], given: Sample, constants: Mapping[str, str], place: str) -> Axis:
    """One axis to stand for all of these. Nothing is drawn until its rows are read."""
    if not axes:
        raise BadInput(
            "sample draws from the step's own table and sweep, and this step has neither",
            place=place,
            remedy="Move it to the step that has them. To try a few jobs of any step, use --limit.",
        )
    count, seed = (with_constants(text, constants, place).strip() for text in (given.count, given.seed))
    total = prod(axis.size for axis in axes)
    size = min(parse_count(count, place), total)
    names = tuple(name for axis in axes for name in axis.names)
    return Axis(names, size, _rows(axes, _draw(size, total, seed)), place)


def _rows(axes: Sequence[Axis], numbers: Iterable[int]) -> Iterator[Row]:
    """The combinations with these numbers, in the order of the sweep."""
    sizes = [axis.size for axis in axes]
    # They are numbered by the axes' names, so that a formatter which sorts keys leaves the draw as it is.
    strides, stride = [0] * len(axes), 1
    for index in sorted(range(len(axes)), key=lambda index: min(axes[index].names, default="")):
        strides[index], stride = stride, stride * sizes[index]
    layout = list(zip(strides, sizes, strict=True))
    tables = [axis.rows if isinstance(axis.rows, RangeRows) else list(axis.rows) for axis in axes]
    for indexes in sorted(tuple([number // by % size for by, size in layout]) for number in numbers):
        yield tuple([value for table, index in zip(tables, indexes, strict=True) for value in table[index]])


def _draw(count: int, total: int, seed: str) -> Iterator[int]:
    """The start of a Fisher-Yates shuffle of `range(total)`, so a larger count only adds to a draw.

    Users' results are reused only while this gives the same numbers, which `random` does not promise.
    """
    moved: dict[int, int] = {}
    length = total.bit_length() // 8 + 16  # So much more than is needed that the remainder has no bias.
    for turn in range(count):
        chance = int.from_bytes(hashlib.shake_256(f"{turn}:{seed}".encode()).digest(length), "big")
        chosen = turn + chance % (total - turn)
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.pop(turn, turn)
