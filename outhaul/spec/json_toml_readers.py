"""JSON and TOML.

The standard library judges the syntax, but it converts numbers and forgets lines. So a file that it accepts
is walked once more, token by token.
"""

import json
import re
import tomllib
from typing import Any

from outhaul.errors import BadInput
from outhaul.spec import limits
from outhaul.spec.tree import ListNode, MappingNode, Null, too_deep, too_many

# A string need not be closed, so that a broken file is not searched again from each quote in it.
_BASIC = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_TOKEN = re.compile(rf'{_BASIC}|[\[\]{{}}]|[^\s\[\]{{}},:"]+')
_TOML_TOKEN = re.compile(
    r'#.*|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)"
    rf"|{_BASIC}|'[^'\n]*'?|[\[\]{{}}=]|\d{{4}}-\d\d-\d\d \d\d:[^\s\[\]{{}},#]+|[^\s\[\]{{}},=#\"']+"
)


class _Tokens:
    def __init__(self, pattern: re.Pattern[str], text: str, name: str) -> None:
        self.matches = (match for match in pattern.finditer(text) if match[0][0] != "#")
        self.text = text
        self.name = name
        self.line = 1
        self.position = 0

    @property
    def place(self) -> str:
        return f"{self.name}:{self.line}"

    def take(self) -> str:
        """The next token, or nothing at the end."""
        match = next(self.matches, None)
        if match is None:
            return ""
        self.line += self.text.count("\n", self.position, match.start())
        self.position = match.start()
        return match[0]

    def check_size(self) -> None:
        """Refuse what would cost the standard library too much, before it sees it."""
        depth = dots = values = 0
        previous = ""
        while token := self.take():
            depth += (token in "[{") - (token in "]}")
            joined = token.startswith(".") or previous.endswith(".")
            dots = (dots if joined else 0) + (0 if token[0] in "\"'" else token.count("."))
            values += token not in "]}="
            previous = token
            if max(depth, dots) > limits.DEPTH:
                raise too_deep(self.place)
            if values > limits.ITEMS:
                raise too_many(self.place)


def read_json(text: str, name: str) -> Any:
    if not text.strip():
        return None
    _Tokens(_JSON_TOKEN, text, name).check_size()
    try:
        json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"this is not valid JSON: {error.msg} (column {error.colno})",
            place=f"{name}:{error.lineno}",
            remedy="JSON needs double quotes, and allows no comments and no comma after a last item.",
        ) from None
    tokens = _Tokens(_JSON_TOKEN, text, name)
    return _json_value(tokens.take(), tokens)


def _json_value(token: str, tokens: _Tokens) -> Any:
    if token == "{":
        entries = MappingNode()
        while (key := tokens.take()) != "}":
            line = tokens.line
            entries.add(json.loads(key), _json_value(tokens.take(), tokens), tokens.name, line)
        return entries
    if token == "[":
        items = ListNode()
        while (item := tokens.take()) != "]":
            line = tokens.line
            items.add(_json_value(item, tokens), line)
        return items
    if token == "null":
        return Null(token)
    return json.loads(token) if token[0] == '"' else token


def read_toml(text: str, name: str) -> Any:
    _Tokens(_TOML_TOKEN, text, name).check_size()
    try:
        tomllib.loads(text, parse_float=str)
    except ValueError as error:
        found = re.search(r" \(at line (\d+), column \d+\)", str(error))
        problem = str(error).replace(found[0], "") if found else str(error)
        twice = "overwrite" in problem or "twice" in problem or "Duplicate" in problem
        raise BadInput(
            f"this is not valid TOML: {'a key is given twice' if twice else problem}",
            place=f"{name}:{found[1] if found else text.rstrip().count(chr(10)) + 1}",
            remedy="Remove or rename one of them."
            if twice
            else 'In TOML, text needs quotes, and so do "1..20", "01" and "10m".',
        ) from None
    tokens = _Tokens(_TOML_TOKEN, text, name)
    root = table = MappingNode()
    while token := tokens.take():
        if token != "[":
            _toml_pair(token, tokens, table)
        elif (token := tokens.take()) != "[":
            table = _toml_table(root, _toml_key(token, tokens), tokens)
        else:
            *parents, last = _toml_key(tokens.take(), tokens)
            tokens.take()
            parent, table = _toml_table(root, parents, tokens), MappingNode()
            if last not in parent:
                parent.add(last, ListNode(), name, tokens.line)
            parent[last].add(table, tokens.line)
    return root or None


def _toml_key(token: str, tokens: _Tokens) -> list[str]:
    parts: list[str] = []
    while token not in ("=", "]"):
        parts += [_toml_text(token)] if token[0] in "\"'" else filter(None, token.split("."))
        token = tokens.take()
    return parts


def _toml_table(table: MappingNode, keys: list[str], tokens: _Tokens) -> MappingNode:
    for key in keys:
        if key not in table:
            table.add(key, MappingNode(), tokens.name, tokens.line)
        table = table[key][-1] if isinstance(table[key], ListNode) else table[key]
    return table


def _toml_pair(token: str, tokens: _Tokens, table: MappingNode) -> None:
    line = tokens.line
    *parents, last = _toml_key(token, tokens)
    _toml_table(table, parents, tokens).add(last, _toml_value(tokens.take(), tokens), tokens.name, line)


def _toml_value(token: str, tokens: _Tokens) -> Any:
    if token == "{":
        entries = MappingNode()
        while (key := tokens.take()) != "}":
            _toml_pair(key, tokens, entries)
        return entries
    if token == "[":
        items = ListNode()
        while (item := tokens.take()) != "]":
            line = tokens.line
            items.add(_toml_value(item, tokens), line)
        return items
    return _toml_text(token) if token[0] in "\"'" else token


def _toml_text(token: str) -> str:
    return str(tomllib.loads(f"text = {token}")["text"])
