"""YAML, read from the parser's events so that nothing is converted or expanded."""

from typing import Any

import yaml

from outhaul.errors import BadInput
from outhaul.spec import limits
from outhaul.spec.names import show
from outhaul.spec.tree import ListNode, MappingNode, Null, too_deep, too_many

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAGS = frozenset(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "map", "seq"))
_QUOTE = "Put quotes round the whole value, or write it on the next line after '|'."


def read_yaml(text: str, name: str) -> Any:
    try:
        return _Reader(text, name).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if error.context_mark and any(word in (error.context or "") for word in ("scanning", "flow")):
            mark = error.context_mark
        line = mark.line if mark else 0
        if "nesting depth" in (error.problem or ""):  # Looking ahead, the parser met its own limit.
            raise too_deep(f"{name}:{line + 1}") from None
        raise BadInput(
            f"this is not valid YAML: {' '.join(filter(None, (error.problem, error.context)))}",
            place=f"{name}:{line + 1}",
            remedy=_remedy("\n".join(text.split("\n")[line : line + 2])),
        ) from None
    except yaml.reader.ReaderError as error:
        found = text.find(chr(error.character)) if error.character > 0 else 0
        raise BadInput(
            f"YAML does not allow the character U+{error.character:04X}",
            place=f"{name}:{text.count(chr(10), 0, found) + 1}",
            remedy="Remove it.",
        ) from None


def _remedy(lines: str) -> str:
    if any("\t" in line[: len(line) - len(line.lstrip())] for line in lines.split("\n")):
        return "Indent with spaces, not tabs."
    return (
        "Check the indentation, and that quotes and brackets are closed. Put quotes round a value that"
        " starts with {{ or *, holds ': ', or holds {{ inside [...]."
    )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _gap(first: Any, second: Any) -> int | None:
    """How many characters lie between two scalars on one line."""
    are_scalars = isinstance(first, yaml.ScalarEvent) and isinstance(second, yaml.ScalarEvent)
    if not are_scalars or first.end_mark.line != second.start_mark.line:
        return None
    return int(second.start_mark.column - first.end_mark.column)


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self.events = yaml.parse(text, _LOADER)
        self.name = name
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}
        self.items = self.characters = self.deepest = 0

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 1)
                if isinstance(node, Null):
                    continue
                if found is not None:
                    raise self.error(event, "a second YAML document starts here", "Keep one in each file.")
                found = node
        return found

    def error(self, event: Any, problem: str, remedy: str) -> BadInput:
        return BadInput(problem, place=self.place(event), remedy=remedy)

    def place(self, event: Any) -> str:
        return f"{self.name}:{_line(event)}"

    def node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(
                    event, f"the alias *{event.anchor} names nothing that ends before it", _QUOTE
                )
            node, items, characters, levels = self.anchors[event.anchor]
            self.count(event, items, characters, depth + levels)
            return node
        if event.tag is not None and event.tag not in _TAGS:
            raise self.error(event, f"YAML reads {event.tag} as a tag, which job files do not use", _QUOTE)
        items, characters, deepest = self.items, self.characters, self.deepest
        self.deepest = 0
        if isinstance(event, yaml.ScalarEvent):
            self.count(event, 1, len(event.value), depth)
            null = not event.style and not event.tag and event.value in _NULLS
            node = Null(event.value) if null else event.value
        else:
            self.count(event, 1, 0, depth)
            node = self.mapping(depth) if isinstance(event, yaml.MappingStartEvent) else self.sequence(depth)
        if event.anchor:
            size = (self.items - items, self.characters - characters, self.deepest - depth)
            self.anchors[event.anchor] = (node, *size)
        self.deepest = max(deepest, self.deepest)
        return node

    def count(self, event: Any, items: int, characters: int, depth: int) -> None:
        self.items += items
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > limits.DEPTH:
            raise too_deep(self.place(event))
        if self.items > limits.ITEMS or self.characters > limits.ALIAS_CHARACTERS:
            raise too_many(self.place(event))

    def sequence(self, depth: int) -> ListNode:
        items = ListNode()
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.add(self.node(event, depth + 1), _line(event))
        return items

    def mapping(self, depth: int) -> MappingNode:
        entries = MappingNode()
        merged: list[MappingNode] = []
        before = None
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, depth + 1)
            if not isinstance(key, str):
                raise self.error(event, "YAML reads a value that starts with {{ as a mapping", _QUOTE)
            value = self.node(after := next(self.events), depth + 1)
            if _gap(before, event) == 1 and _gap(event, after) == 0:
                remedy = "Put quotes round text with a comma, and [...] round a list. Write decimals as 0.5."
                raise self.error(event, f"inside {{...}}, the comma before {show(key)} ends a value", remedy)
            before = after
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, MappingNode) for other in merged):
                    raise self.error(event, "<< merges only mappings", "Give it an alias of a mapping.")
            else:
                entries.add(str(key), value, self.name, _line(event))
        for other in merged:
            for key, value in other.items():
                if key not in entries:
                    entries.add(key, value, self.name, other.lines[key])
        return entries
