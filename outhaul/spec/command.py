"""Filling in a command so that each parameter stays plain text."""

import re
import shlex
from collections.abc import Callable, Sequence
from functools import lru_cache

from outhaul.errors import BadInput
from outhaul.spec import limits
from outhaul.spec.names import show
from outhaul.spec.shell import Context, contexts
from outhaul.spec.shell_words import MARK, SEVERAL, inner_script
from outhaul.spec.template import Escape, Fill, Row, Slot, Template, join

_PLAIN = re.compile(r"[\w@%+=:,./-]+")
_CONTROL = re.compile(r"^\t|[\x01-\x08\n\x7f]")


def _in_single(value: str) -> str:
    # Not \', which bash 5.2 misreads in an array inside $(...).
    return value.replace("'", "'\"'\"'")


def _in_document(value: str) -> str:
    return value.replace("\\", "\\\\").replace("$", "\\$").replace("`", "\\`")


def _in_double(value: str) -> str:
    return _in_document(value).replace('"', '\\"')


# What goes before the value, how it is escaped, and what goes after it. Even a plain word gets quotes: bare,
# `2` before `>` is a file descriptor, `a=b` an assignment, and `done` a keyword.
_QUOTING: dict[str, tuple[str, Escape, str]] = {
    "bare": ("'", _in_single, "'"),
    "single": ("", _in_single, ""),
    "double": ("", _in_double, ""),
    "after variable": ('""', _in_double, ""),
    "comment": ("", lambda value: value.replace("\n", " "), ""),
    "document": ("", _in_document, ""),
    "raw document": ("", str, ""),
}


def script_filler(template: Template, *, bash: bool) -> Fill:
    literals = list(template.literals)
    getters = []
    several = {index for index, slot in enumerate(template.slots) if slot.words}
    found = contexts(literals, bash=bash, several=several) if template.slots else []
    for index, (slot, context) in enumerate(zip(template.slots, found, strict=True)):
        if slot.words and context.quoting != "comment":
            getters.append(_quoted_words(slot, context, template.place))
            continue
        if context.refusal:
            raise BadInput(
                f"{slot} stands {context.refusal}, where the shell would not keep it as plain text",
                place=template.place,
                remedy=_remedy(slot),
            )
        before, escape, after = _QUOTING[context.quoting]
        literals[index] += before
        literals[index + 1] = after + literals[index + 1]
        if context.rereader or context.quoting.endswith("document"):
            alone = literals[index].endswith("\n") and literals[index + 1][:1] in ("", "\n")
            escape = _guarded(escape, slot, context, template.place, alone=alone)
        getters.append(slot.getter(escape))
    return join(literals, getters)


def arguments_filler(templates: Sequence[Template]) -> Callable[[Row], tuple[str, ...]]:
    several = {index for index, template in enumerate(templates) if _is_words(template)}
    script = _script_among(templates, several)
    fillers = [template.filler() for template in templates]
    for index, template in enumerate(templates):
        if index == script:
            fillers[index] = script_filler(template, bash=False)
        elif index not in several and (slot := next((one for one in template.slots if one.words), None)):
            raise _misplaced(slot, "beside other text in one argument", template.place)
    if not several:
        return lambda row: tuple([fill(row) for fill in fillers])
    splitters = {index: _splitter(templates[index].slots[0], templates[index].place) for index in several}

    def arguments(row: Row) -> tuple[str, ...]:
        filled: list[str] = []
        for index, fill in enumerate(fillers):
            filled += splitters[index](fill(row)) if index in several else [fill(row)]
        if not filled:
            remedy = "Give it a value that starts with a program's name."
            raise BadInput("the command has no words", place=templates[0].place, remedy=remedy)
        return tuple(filled)

    return arguments


def _script_among(templates: Sequence[Template], several: set[int]) -> int | None:
    """Which argument is the script of `sh -c`."""
    marked = [SEVERAL if n in several else MARK.join(one.literals) for n, one in enumerate(templates)]
    if (script := inner_script(marked)) is not None and script in several:
        raise _misplaced(templates[script].slots[0], "as the script of sh -c", templates[script].place)
    # Where the words give nothing, the arguments on either side become neighbours.
    others = [index for index in range(len(templates)) if index not in several]
    script = inner_script([marked[index] for index in others])
    return None if script is None else others[script]


def _is_words(template: Template) -> bool:
    return template.literals == ["", ""] and template.slots[0].words


def _splitter(slot: Slot, place: str) -> Callable[[str], list[str]]:
    @lru_cache(maxsize=1024)
    def split(value: str) -> list[str]:
        if len(value) > limits.ARGUMENT_BYTES:
            raise BadInput(
                f"the value of {slot} is over the limit of {limits.ARGUMENT_BYTES:,} bytes",
                place=place,
                remedy="Move the words to a file, and list that under inputs.",
            )
        try:
            return shlex.split(value)
        except ValueError:
            raise BadInput(
                f"{slot} cannot split {show(value)}: a quote is not closed, or a backslash is last",
                place=place,
                remedy="Close the quote. For a quote or a backslash itself, put a backslash before it.",
            ) from None

    return split


def _quoted_words(slot: Slot, context: Context, place: str) -> Fill:
    if context.refusal or not context.takes_words:
        where = {"bare": "where only one word can stand", "single": "in quotes", "double": "in quotes"}
        raise _misplaced(slot, context.refusal or where.get(context.quoting, "inside other text"), place)
    split, escape = _splitter(slot, place), _guarded(_in_single, slot, context, place, alone=False)
    # With no words, a space keeps the characters on either side from joining into one operator.
    return slot.getter(lambda value: " ".join([f"'{escape(word)}'" for word in split(value)]) or " ")


def _misplaced(slot: Slot, where: str, place: str) -> BadInput:
    return BadInput(
        f"{slot} gives any number of words, but it stands {where}",
        place=place,
        remedy="Make it an argument of its own, with no quotes or text round it."
        f" For the value as one piece of text, write {slot._replace(words=False)}.",
    )


def _guarded(escape: Escape, slot: Slot, context: Context, place: str, *, alone: bool) -> Escape:
    """An escape for a context in which only some values are safe."""
    delimiter = context.delimiter

    def guard(value: str) -> str:
        if context.rereader and not _PLAIN.fullmatch(value):
            reason = f"{context.rereader} could read it as code"
        elif context.quoting.endswith("document") and _CONTROL.search(value):
            reason = "a here-document cannot safely hold a line break or a control character"
        elif delimiter is not None and (escape(value) == delimiter if alone else escape(value) in delimiter):
            reason = "it could end the here-document"
        else:
            return escape(value)
        raise BadInput(
            f"{slot} is {show(value)}, which would not stay plain text: {reason}",
            place=place,
            remedy=_remedy(slot),
        )

    return guard


def _remedy(slot: Slot) -> str:
    variable = re.sub(r"\W", "_", slot.name, flags=re.ASCII).upper() + "_VALUE"
    whole = slot._replace(words=False)
    return f'Pass it in a variable: add env: {{{variable}: "{whole}"}}, and write "${variable}" there.'
