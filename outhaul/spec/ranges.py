"""Ranges of numbers: `1..20`, `{from, to, step}` and `{from, to, count}`.

The values name folders and count for reuse, so they are worked out in decimal arithmetic, which gives the
same digits everywhere. Each is made only when it is asked for, so a range of any size costs nothing.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal

from outhaul.errors import BadInput
from outhaul.spec.names import show
from outhaul.spec.template import Row

_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?0*([0-9]++))?")
_MOST_DIGITS = 40
_MOST_EXPONENT = 300
_ROUNDED_DIGITS = 15


def _context(digits: int) -> Context:
    return Context(digits, ROUND_HALF_UP, Emin=-999_999, Emax=999_999, capitals=0, clamp=0, traps=[])


_EXACT = _context(2 * (_MOST_EXPONENT + _MOST_DIGITS))
_WORKING = _context(2 * _MOST_DIGITS)
_SETTLED = _context(_MOST_DIGITS)
_ROUNDED = _context(_ROUNDED_DIGITS)


@dataclass(frozen=True)
class RangeRows:
    """The rows of a range, by their index. There may be more than `len` can count."""

    numbers: range
    text: Callable[[int], str]

    @property
    def size(self) -> int:
        return (self.numbers[-1] - self.numbers[0]) // self.numbers.step + 1

    def __iter__(self) -> Iterator[Row]:
        return zip(map(self.text, self.numbers))

    def __getitem__(self, index: int) -> Row:
        return (self.text(self.numbers[index]),)


def whole_range(first: str, last: str, place: str) -> RangeRows:
    if int(first) > int(last):
        raise BadInput(
            f"the range {first}..{last} runs backwards",
            place=place,
            remedy=f"Write {last}..{first}, or {{from: {first}, to: {last}, step: -1}} to count down.",
        )
    return RangeRows(range(int(first), int(last) + 1), _whole_text(first, last))


def stepped_range(first: str, last: str, step: str | None, place: str) -> RangeRows:
    """Every `step` from `first`, as far as `last`."""
    start, end = _number("from", first, place), _number("to", last, place)
    if step is None and not (_is_whole(start) and _is_whole(end)):
        raise BadInput(
            "a range whose ends are not whole numbers needs a step or a count",
            place=place,
            remedy="Add one, such as step: 0.1 or count: 5.",
        )
    stride = _number("step", "1" if step is None else step, place)
    if not stride:
        raise BadInput("a step of 0 never reaches the end", place=place, remedy="Give another step.")
    if start != end and (end < start) != (stride < 0):
        raise BadInput(
            f"a step of {_text(stride)} leads from {first} away from {last}",
            place=place,
            remedy=f"Write step: {_text(stride.copy_negate())}, or swap from and to.",
        )
    given = [number for number in (start, end, stride) if number]
    unit = min(int(number.as_tuple().exponent) for number in given)
    if max(number.adjusted() for number in given) - unit >= _MOST_DIGITS:
        raise BadInput(
            f"the values of this range would have more than {_MOST_DIGITS} digits",
            place=place,
            remedy="Give a larger step. To cross many powers of ten, give a count and log: true.",
        )
    unit = min(unit, 0) if max(number.adjusted() for number in given) < 21 else unit
    low, high, by = (int(_EXACT.scaleb(number, -unit)) for number in (start, end, stride))
    numbers = range(low, high + (1 if by > 0 else -1), by)
    if unit == 0 and max(abs(low), abs(high)) < 10**21:
        return RangeRows(numbers, _whole_text(first, last))
    return RangeRows(numbers, lambda number: _text(_EXACT.scaleb(number, unit)))


def counted_range(first: str, last: str, count: str, *, log: bool, place: str) -> RangeRows:
    """`count` values with both ends, a constant difference apart or, with `log`, a constant ratio."""
    start, end = _number("from", first, place), _number("to", last, place)
    gaps = parse_count(count, place) - 1
    if log and not _EXACT.multiply(start, end) > 0:
        raise BadInput(
            f"a logarithmic range cannot reach or cross 0, as {first} to {last} does",
            place=place,
            remedy="Give the values themselves, not their exponents, as in from: 1e-4. Or remove log.",
        )
    if (start == end) != (gaps == 0):
        raise BadInput(
            f"all {gaps + 1:,} values from {first} to {last} would be the same"
            if gaps
            else f"one value cannot be both {first} and {last}",
            place=place,
            remedy="Give two different ends and a count of 2 or more, or the same end twice and count: 1.",
        )
    ends = {0: _text(start), gaps: _text(end)}
    if gaps < 2:
        return RangeRows(range(gaps + 1), ends.__getitem__)
    value, are_distinct = (_by_ratio if log else _by_difference)(start, end, gaps)
    if not are_distinct:
        raise BadInput(
            f"{gaps + 1:,} values from {first} to {last} are too close to tell apart"
            f" in {_ROUNDED_DIGITS} digits",
            place=place,
            remedy="Give a smaller count, or a step, whose values are exact.",
        )
    # Settling first keeps an error in the last working digit from deciding which way a half is rounded.
    return RangeRows(
        range(gaps + 1), lambda index: ends.get(index) or _text(_ROUNDED.plus(_SETTLED.plus(value(index))))
    )


def parse_count(text: str, place: str) -> int:
    if (count := _number("count", text, place)) < 1 or not _is_whole(count):
        raise BadInput(
            f"count is {show(text)}, which is not a whole number from 1 up",
            place=place,
            remedy="Say how many there are to be, as in count: 10.",
        )
    return int(count)


def _by_difference(start: Decimal, end: Decimal, gaps: int) -> tuple[Callable[[int], Decimal], bool]:
    """The value at each index, and whether neighbours will differ once they are rounded."""
    span, base = _EXACT.subtract(end, start), _EXACT.multiply(start, gaps)
    last_digit = max(number.adjusted() for number in (start, end) if number) - _ROUNDED_DIGITS + 1
    are_distinct = _WORKING.divide(span, gaps).adjusted() >= last_digit
    return lambda index: _WORKING.divide(_EXACT.fma(span, index, base), gaps), are_distinct


def _by_ratio(start: Decimal, end: Decimal, gaps: int) -> tuple[Callable[[int], Decimal], bool]:
    growth = _WORKING.divide(_WORKING.ln(_WORKING.divide(end, start)), gaps)
    ratio = _WORKING.exp(growth)
    are_distinct = growth.adjusted() > -_ROUNDED_DIGITS
    return lambda index: _WORKING.multiply(start, _WORKING.power(ratio, index)), are_distinct


def _number(key: str, text: str, place: str) -> Decimal:
    if not (found := _NUMBER.fullmatch(text)):
        raise BadInput(
            f"{key} is {show(text)}, which is not a number",
            place=place,
            remedy="Write it like 10, 0.5 or 1e-4, with no unit and no comma.",
        )
    if len(text) < 1000 and len(found[1] or "") < 5:
        number = _SETTLED.normalize(Decimal(text))
        if number == Decimal(text) and abs(number.adjusted()) <= _MOST_EXPONENT:
            return number
    raise BadInput(
        f"{key} is {show(text)}, which is beyond what a range can hold",
        place=place,
        remedy=f"Give up to {_MOST_DIGITS} digits, between 1e-{_MOST_EXPONENT} and 1e{_MOST_EXPONENT}.",
    )


def _is_whole(number: Decimal) -> bool:
    return number == int(number)


def _whole_text(first: str, last: str) -> Callable[[int], str]:
    """An end with leading zeros gives its width to every value."""
    width = max((len(end) for end in (first, last) if re.fullmatch(r"-?0[0-9]+", end)), default=0)
    return f"%0{width}d".__mod__ if width else str


def _text(number: Decimal) -> str:
    """The one way to write a number, so that it keeps its results when the range around it changes."""
    if not number:
        return "0"
    number = _EXACT.normalize(number)
    return format(number, "f" if -21 < number.adjusted() < 21 else "e").replace("+", "")
