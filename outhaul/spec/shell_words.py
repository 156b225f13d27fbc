"""The shell commands that read their arguments as code, however those were quoted."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple

MARK = "\0"
"""Stands for a parameter. No job file can hold it."""
SEVERAL = MARK * 2
"""Stands for `{{name.words}}`, which unlike a parameter alone cannot be meant as a script."""

_ARITHMETIC = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge"))
_SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh", "ash"))
_DECLARING = frozenset(("declare", "typeset", "local", "readonly", "export"))
_EVALUATING = frozenset(("eval", "trap", "alias", "unset", "mapfile", "readarray", "compgen", "wait"))
_NAMING = frozenset(("[", "test", "read", "getopts"))
"""Among any number of words, one could be an option that makes the next the name of a variable."""
_EVALUATED_VARIABLE = re.compile(r"(S?RANDOM|OPTIND|HISTCMD|SECONDS|BASHPID|PS4|BASH_ENV)\+?=")
_PREFIX = re.compile(r"[A-Za-z_]\w*(\[\])?\+?=|(command|builtin|-p|--)$")


class Word(NamedTuple):
    raw: str
    text: str
    """Without its quotes."""
    slots: range
    """The parameters in it, by their order in the script."""
    several: bool = False
    """Whether it is one `{{name.words}}`, and so stands for any number of words."""
    assigns: bool = False
    """Whether it and every word before it in its command sets a variable."""


def rereadings(words: Sequence[Word]) -> Iterator[tuple[Word, str, str]]:
    """The words of one command that are read again: each with a refusal, or else with what reads it."""
    yield from _rereadings(words)
    if any(word.several for word in words):
        # Where these give nothing, the words on either side become neighbours.
        yield from _rereadings([word for word in words if not word.several])


def _rereadings(words: Sequence[Word]) -> Iterator[tuple[Word, str, str]]:
    for word in words:
        if found := _EVALUATED_VARIABLE.match(word.text):
            yield word, "", found[0]
    words = list(dropwhile(lambda word: _PREFIX.match(word.text), words))
    if not words:
        return
    name, arguments = words[0].text, words[1:]
    options = "".join(word.text for word in arguments if word.text.startswith("-"))
    if name == "let" or (name in _DECLARING and "i" in options):
        yield from ((word, "in arithmetic", "") for word in arguments)
    elif name in _EVALUATING:
        yield from ((word, "", name) for word in arguments)
    elif name in _DECLARING:
        yield from ((word, "", name) for word in arguments if options or not re.match(r"\w+=", word.text))
    elif name in _NAMING or (name == "printf" and not _has_format(arguments)):
        yield from ((word, "", name) for word in arguments if word.several)
    for before, after in pairwise(words):
        if name == "[[" and before.text in _ARITHMETIC:
            yield after, f"beside {before.text} in [[ ]], which is arithmetic (use [ ])", ""
        if name == "[[" and after.text in _ARITHMETIC:
            yield before, f"beside {after.text} in [[ ]], which is arithmetic (use [ ])", ""
        if name in ("[[", "[", "test", "printf") and before.text == "-v":
            yield after, "", f"{name} -v"
        if name in ("read", "getopts") and before.text not in ("-p", "-d"):
            yield after, "", name
    if (script := inner_script([SEVERAL if word.several else word.text for word in words])) is not None:
        refusal = "as the script of sh -c" if words[script].several else ""
        yield words[script], refusal, "the inner shell's -c"


def _has_format(arguments: Sequence[Word]) -> bool:
    """Whether printf's options are over before any words that could add one."""
    rest = arguments[2:] if arguments and arguments[0].text == "-v" else arguments
    return bool(rest) and not rest[0].several


def inner_script(words: Sequence[str]) -> int | None:
    """Which word is the script of `sh -c`, unless it is one parameter alone, and so meant as a script."""
    shell = option = False
    for index, word in enumerate(words):
        if option and not word.startswith("-") and not re.fullmatch(r"-\w*[oO]", words[index - 1]):
            return None if word == MARK else index
        option = option or (shell and re.fullmatch(r"-[a-z]*c[a-z]*", word) is not None)
        is_option = word.startswith("-") or (
            index > 0 and re.fullmatch(r"-\w*[oO]", words[index - 1]) is not None
        )
        shell = word.rpartition("/")[2] in _SHELLS or (shell and is_option)
    return None
