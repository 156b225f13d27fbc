"""`{{name}}`: parsed once for a step, and filled in for each of its jobs."""

import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import PurePosixPath
from typing import NamedTuple

from outhaul.errors import BadInput
from outhaul.spec.names import PARAMETER, loose, show, suggest

Row = tuple[str, ...]
Fill = Callable[[Row], str]
Escape = Callable[[str], str]

_BRACES = re.compile(
    r"\{\{(?P<escaped>\{\{[^{}\n]*+\}\})\}\}"
    rf"|\{{\{{(?P<inside>[^\S\n]*+(?P<first>(?>{PARAMETER}))[^{{}}\n]*+)(?P<end>\}}\}})?"
)
_SLOT = re.compile(rf"[ \t]*+((?>{PARAMETER}))((?:\.\w++)*+)[ \t]*+")
_WORDS = "words"


def _split_name(path: str) -> tuple[str, str]:
    """The stem and the suffix. pathlib's differ between versions of Python, for a name such as `a.`."""
    name = PurePosixPath(path).name
    stem, _, ending = name.rpartition(".")
    return (stem, f".{ending}") if stem and ending else (name, "")


_PARTS: dict[str, Escape] = {
    "name": lambda path: PurePosixPath(path).name,
    "stem": lambda path: _split_name(path)[0],
    "suffix": lambda path: _split_name(path)[1],
    "parent": lambda path: str(PurePosixPath(path).parent),
}


class Slot(NamedTuple):
    name: str
    position: int
    parts: tuple[str, ...] = ()
    """The parts of a path to take, each from the one before."""
    words: bool = False
    """Whether it ends in `.words`. Splitting the value is left to the command."""

    def __str__(self) -> str:
        return "{{" + ".".join([self.name, *self.parts, *[_WORDS] * self.words]) + "}}"

    def getter(self, escape: Escape | None) -> Fill:
        position = self.position
        if not self.parts:
            return (lambda row: escape(row[position])) if escape else itemgetter(position)
        changes = [*(_PARTS[part] for part in self.parts), escape or str]

        def get(row: Row) -> str:
            value = row[position]
            for change in changes:
                value = change(value)
            return value

        return get


def names_in(text: str) -> Iterator[str]:
    for match in _BRACES.finditer(text):
        if (slot := _as_slot(match)) and _can_only_be_ours(*slot):
            yield slot[0]


class Template:
    """Text with slots. `literals` has the text before, between and after them.

    A slot may end in `.words` only if `words` allows it.
    """

    def __init__(self, text: str, names: Sequence[str], place: str, *, words: bool = False) -> None:
        self.place = place
        self.slots: list[Slot] = []
        pieces: list[list[str]] = [[]]
        has_open_brace = text.count("{") > text.count("}")
        spellings: dict[str, str] = {}
        end = 0
        for match in _BRACES.finditer(text):
            pieces[-1].append(text[end : match.start()])
            end = match.end()
            if (slot := _as_slot(match)) and slot[0] in names:
                self.slots.append(self._slot(slot[0], names.index(slot[0]), slot[1], words))
                pieces.append([])
                continue
            if slot and _can_only_be_ours(*slot):
                raise self._unknown(match[0], slot[0], names)
            if match["first"]:
                spellings = spellings or {loose(name): name for name in names}
                self._check_is_foreign(match, spellings, has_open_brace)
            pieces[-1].append(match["escaped"] or match[0])
        pieces[-1].append(text[end:])
        self.literals = ["".join(literal) for literal in pieces]

    def filler(self, escape: Escape | None = None) -> Fill:
        return join(self.literals, [slot.getter(escape) for slot in self.slots])

    def _slot(self, name: str, position: int, parts: list[str], allows_words: bool) -> Slot:
        words = parts[-1:] == [_WORDS]
        slot = Slot(name, position, tuple(parts[: len(parts) - words]), words)
        if unknown := next((part for part in slot.parts if part not in _PARTS), None):
            raise BadInput(
                f"nothing can follow .words, as it does in {slot}"
                if unknown == _WORDS
                else f"in {slot}, .{unknown} is not a part of a path",
                place=self.place,
                remedy="Put .words last."
                if unknown == _WORDS
                else suggest(unknown, [*_PARTS, _WORDS], "parts"),
            )
        if words and not allows_words:
            raise BadInput(
                f"{slot} gives any number of words, and only a command can take those",
                place=self.place,
                remedy=f"Write {slot._replace(words=False)} for the value as one piece of text.",
            )
        return slot

    def _unknown(self, written: str, name: str, names: Sequence[str]) -> BadInput:
        return BadInput(
            f"unknown parameter {written}",
            place=self.place,
            remedy=f"{suggest(name, names, 'parameters here')} {_escaping(written)}",
        )

    def _check_is_foreign(
        self, match: re.Match[str], spellings: dict[str, str], has_open_brace: bool
    ) -> None:
        """Braces that are no slot belong to some other program, unless they start with a parameter's name."""
        written, inside = match[0], match["inside"]
        if match["end"] and re.fullmatch(r"[\w \t-]+", inside) and loose(inside) in spellings:
            raise self._unknown(written, inside.strip(), list(spellings.values()))
        if not (name := spellings.get(loose(match["first"]))):
            return
        if match["end"]:
            raise BadInput(
                f"{show(written)} starts with the parameter {name}, but means nothing to Outhaul",
                place=self.place,
                remedy=f"A name can be followed only by .{', .'.join(_PARTS)} or .{_WORDS}."
                f" To compute with it, pass it in env and let the command do that. {_escaping(written)}",
            )
        if has_open_brace or match.string.startswith("{{", match.end()):
            raise BadInput(
                f"the braces of {show(written.rstrip())} are not closed, or hold other braces",
                place=self.place,
                remedy=f"Write {{{{{name}}}}}. For the braces themselves, put {{{{ in a constant.",
            )


def _as_slot(match: re.Match[str]) -> tuple[str, list[str]] | None:
    """The name and the parts, if the braces have the form of a slot."""
    found = _SLOT.fullmatch(match["inside"]) if match["end"] else None
    return (found[1], found[2].split(".")[1:]) if found else None


def _can_only_be_ours(name: str, parts: list[str]) -> bool:
    """Other programs' templates have the likes of `{{1}}` and `{{event.payload.id}}`."""
    return not name.isdigit() and (len(parts) < 2 or set(parts) <= {*_PARTS, _WORDS})


def _escaping(written: str) -> str:
    return f"For the braces themselves, write {{{{{written}}}}}."


def join(literals: Sequence[str], getters: Sequence[Fill]) -> Fill:
    if not getters:
        text = literals[0]
        return lambda row: text
    if len(getters) == 1:
        (before, after), (get,) = literals, getters
        return lambda row: f"{before}{get(row)}{after}"
    pattern = "%s".join(literal.replace("%", "%%") for literal in literals)
    return lambda row: pattern % tuple([get(row) for get in getters])
