"""The patterns that choose an input's files: globs, and those of `exclude`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

is_glob = re.compile(r"[*?[]").search


def matches(name: str, pattern: str) -> bool:
    """As in a shell, a wildcard does not match a leading dot."""
    return fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith("."))


def split_glob(path: str, exists: Callable[[str], bool]) -> tuple[str, list[str]]:
    """The literal folder where a glob starts, and the glob's other parts."""
    parts = path.split("/")
    for count, part in enumerate(parts):
        if is_glob(part) and not exists("/".join(parts[: count + 1])):
            return "/".join(parts[:count]), [part for part in parts[count:] if part not in ("", ".")]
    return path, []


def path_matches(
    parts: Sequence[str], pattern: Sequence[str], fits: Callable[[str, str], bool] = matches
) -> bool:
    """`**` stands for any number of folders, and at the end for one name."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] != "**":
        first = parts[0] == pattern[0] or fits(parts[0], pattern[0])
        return first and path_matches(parts[1:], pattern[1:], fits)
    if len(pattern) == 1:
        return len(parts) == 1 and fits(parts[0], "*")
    if path_matches(parts, pattern[1:], fits):
        return True
    return fits(parts[0], "*") and path_matches(parts[1:], pattern, fits)


class _Rule(NamedTuple):
    parts: Sequence[str]
    folders_only: bool
    excludes: bool


class Exclusions:
    """Patterns as in a .gitignore that lies in the folder `top`.

    As with rsync, a pattern with several parts may also start with the last parts of `top` itself.
    """

    def __init__(self, patterns: Iterable[str], top: str) -> None:
        above = top.rstrip("/").split("/")
        self._rules: list[_Rule] = []
        for pattern in patterns:
            excludes = not pattern.startswith("!")
            text = re.sub(r"\\(.)", _literal, pattern if excludes else pattern[1:])
            parts = [part for part in text.split("/") if part not in ("", ".")]
            if parts[-1:] == ["**"]:
                parts.append("*")
            if "/" not in text.rstrip("/"):
                forms = [["**", *parts]] if parts else []
            else:
                forms = [parts, *(parts[n:] for n in range(1, len(parts)) if parts[:n] == above[-n:])]
            self._rules += [_Rule(form, text.endswith("/"), excludes) for form in forms]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def names(self, path: str, is_folder: bool) -> bool:
        """Whether the last pattern that fits this very path, relative to `top`, excludes it."""
        parts = path.split("/")
        for rule in reversed(self._rules):
            if (is_folder or not rule.folders_only) and path_matches(parts, rule.parts, fnmatchcase):
                return rule.excludes
        return False

    def cover(self, path: str, is_folder: bool) -> bool:
        """Whether it, or a folder that it is in, is excluded."""
        folder = path.rpartition("/")[0]
        return self.names(path, is_folder) or (bool(folder) and self.cover(folder, True))


def _literal(escape: re.Match[str]) -> str:
    return f"[{escape[1]}]" if is_glob(escape[1]) else escape[1]
