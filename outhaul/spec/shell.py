"""Works out where each parameter stands in a shell script.

This is no full parser. It follows quoting and nesting, and where shells disagree or it cannot be sure, it
refuses every parameter from there on.
"""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from outhaul.spec import limits
from outhaul.spec.shell_words import MARK, Word, rereadings

_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|\n]")
_REDIRECTION = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-|<<|<&|>&|>>|>\||<>|&>>|&>|<(?!\()|>(?!\())")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_VARIABLE = re.compile(r"[A-Za-z_](?:\w|\\\n)*|[\d$@*#?!-]?", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=", re.DOTALL)
_KEYWORDS = frozenset(("!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "coproc"))


class Context(NamedTuple):
    quoting: Literal["bare", "single", "double", "after variable", "comment", "document", "raw document"]
    refusal: str = ""
    """Where it stands, if no value is safe there."""
    rereader: str = ""
    """What reads it as code a second time, so that only a plain word is safe."""
    delimiter: str | None = None
    """The end of its here-document, if its line could turn into that."""
    takes_words: bool = False
    """Whether it is a whole word, in a place where there may be any number of them."""


def contexts(literals: Sequence[str], *, bash: bool, several: Collection[int] = ()) -> list[Context]:
    """The context of each gap between the literals. Those in `several` may get any number of words."""
    scanner = _Scanner(MARK.join(literals), bash, several)
    try:
        scanner.commands(nested=False)
    except _Unsure as unsure:
        # The command that was being read had not been judged as a whole.
        del scanner.found[scanner.settled :]
        scanner.found += [Context("bare", f"in or after {unsure}")] * (len(literals) - 1 - scanner.settled)
    return scanner.found


class _Unsure(Exception):
    pass


class _Document(NamedTuple):
    delimiter: str
    raw: bool
    strips_tabs: bool


class _Scanner:
    def __init__(self, text: str, bash: bool, several: Collection[int] = ()) -> None:
        self.text = text
        self.several = several
        self.bash = bash
        self.position = self.depth = self.settled = 0
        self.found: list[Context] = []

    def take(self, text: str) -> bool:
        if found := self.text.startswith(text, self.position):
            self.position += len(text)
        return found

    def match(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if found := re.compile(pattern).match(self.text, self.position):
            self.position = found.end()
        return found

    def next(self, opened: str) -> str:
        if self.position == len(self.text):
            raise _Unsure(f"a {opened} that is never closed")
        self.position += 1
        return self.text[self.position - 1]

    def skip(self, pattern: str, context: Context, opened: str = "") -> str:
        """Pass over text in which every parameter has the same context."""
        if not (found := self.match(pattern)):
            raise _Unsure(f"a {opened} that is never closed")
        self.found += [context] * found[0].count(MARK)
        return found[0]

    def restrict(self, slots: range, *, refusal: str = "", rereader: str = "") -> None:
        for slot in slots:
            old = self.found[slot]
            self.found[slot] = old._replace(refusal=old.refusal or refusal, rereader=old.rereader or rereader)

    def enter(self) -> None:
        self.depth += 1
        if self.depth > limits.DEPTH:
            raise _Unsure(f"more than {limits.DEPTH} levels of nesting")

    def commands(self, *, nested: bool, array: bool = False) -> None:
        """Read to the end of the text or, if nested, past the closing parenthesis."""
        self.enter()
        words: list[Word] = []
        documents: list[_Document] = []
        opened: list[str] = []  # "(" for a subshell; "pattern" or "body" for where a `case` has got to
        while True:
            self.match(_BLANKS)
            in_test = bool(words) and words[0].raw == "[[" and words[-1].raw != "]]"
            in_pattern = opened[-1:] == ["pattern"]
            if self.position == len(self.text):
                if nested:
                    raise _Unsure("a ( that is never closed")
                self.judge(words)
                break
            if self.text[self.position] == "#":
                if self.text[self.position - 1 : self.position] in ("(", "|", ")"):
                    raise _Unsure("a # that may or may not start a comment")
                self.skip(r".*", Context("comment"))
            elif self.match(r"[<>(&;|]\\\n[<>(&;|-]"):
                raise _Unsure("an operator that is split over two lines")
            elif in_test and self.match(r"&&|[|()<>]" if documents else r"&&|[|()<>\n]"):
                if self.text.startswith("<<", self.position - 1):
                    raise _Unsure("a << inside [[ ]]")
            elif found := self.match(_REDIRECTION):
                self.redirection(found[1], documents)
            elif found := self.match(_OPERATOR):
                if in_pattern and found[0] == "|":
                    continue
                self.judge(words)
                if opened[-1:] == ["body"] and found[0] in (";;", ";&", ";;&"):
                    opened[-1] = "pattern"
                if found[0] == "\n":
                    while documents:
                        self.document(documents.pop(0))
                if [word.raw for word in words[:1]] != ["case"] or in_pattern:
                    words = []
                if self.depth == 1:
                    self.settled = len(self.found)
            elif not in_pattern and not array and self.take("(("):
                self.arithmetic("(", "))", command=True)
                words = []
            elif self.take("("):
                self.judge(words)
                words = []
                if not in_pattern:
                    opened.append("(")
            elif self.take(")"):
                self.judge([] if in_pattern or array else words)
                words = []
                if in_pattern:
                    opened[-1] = "body"
                elif opened[-1:] == ["("]:
                    opened.pop()
                elif nested and not opened and not documents:
                    break
                else:
                    raise _Unsure("a ) that closes nothing, or that cuts a here-document short")
            else:
                assigning = not in_pattern and (not words or words[-1].assigns)
                word = self.word(subscript="bare" if array else "named" if assigning else None)
                if assigning and _ASSIGNMENT.match(word.raw):
                    word = word._replace(assigns=True)
                takes_one = in_test or in_pattern or (bool(words) and words[0].raw == "case")
                if word.raw == MARK and word.slots[0] in self.several and not takes_one:
                    self.found[-1] = self.found[-1]._replace(takes_words=True)
                    word = word._replace(several=True)
                    if assigning:  # If it gives nothing, the next word starts the command.
                        continue
                if not array:
                    words = self.add(word, words, opened)
                elif self.depth > 2 and "\\" in word.raw:
                    raise _Unsure("a backslash in an array inside $(...), which bash 5.2 misreads")
        self.depth -= 1

    @staticmethod
    def add(word: Word, words: list[Word], opened: list[str]) -> list[Word]:
        """The words of the current command, with keywords taken out."""
        first = words[0].raw if words else None
        state = opened[-1] if opened else None
        if first is None and word.raw == "esac" and state in ("pattern", "body"):
            opened.pop()
        elif state == "pattern":
            return [*words, word._replace(raw="pattern", text="pattern")]
        elif first == "case" and len(words) == 2:
            opened.append("pattern")
        elif not (
            (first is None and word.raw in _KEYWORDS)
            or (first in ("for", "select") and len(words) == 2 and word.raw == "do")
            or first == "function"
        ):
            words.append(word)
            return words
        return []

    def judge(self, words: list[Word]) -> None:
        for word, refusal, rereader in rereadings(words):
            self.restrict(word.slots, refusal=refusal, rereader=rereader)

    def redirection(self, operator: str, documents: list[_Document]) -> None:
        self.match(_BLANKS)
        word = self.word()
        if operator in ("<<", "<<-"):
            if not word.raw or re.search(r"[\0$`\n]|\".*\\", word.raw):
                raise _Unsure("a here-document whose end marker is not a simple word")
            documents.append(_Document(word.text, word.raw != word.text, operator == "<<-"))
        elif operator in (">&", "<&"):
            self.restrict(word.slots, rereader=operator)

    def word(self, subscript: Literal["bare", "named"] | None = None) -> Word:
        start, first = self.position, len(self.found)
        text = bare = ""
        while self.position < len(self.text):
            if self.match(r"[<>]\("):
                self.commands(nested=True)
                continue
            character = self.text[self.position]
            if character == "(" and _ASSIGNMENT.fullmatch(self.text, start, self.position):
                self.position += 1
                self.commands(nested=True, array=True)
                continue
            if character in " \t\n;&|()<>":
                break
            self.position += 1
            if character == "\\":
                text += self.escaped().replace("\n", "")
            elif character == "'":
                text += self.skip(r"[^']*'", Context("single"), "'")[:-1]
            elif character == '"':
                text += self.double()
            elif character in "$`":
                self.expansion(character, quoted=False)
                text += "$"
            elif character == "[" and (
                _NAME.fullmatch(text) if subscript == "named" else subscript and not text
            ):
                self.arithmetic("[", "]", command=True)
                text += "[]"
            else:
                if character == MARK:
                    self.found.append(Context("bare"))
                text += character
                bare += character
        slots = range(first, len(self.found))
        if any(MARK in braces for braces in re.findall(r"\{[\w\0-]+\.\.[\w\0.-]+\}", bare)):
            self.restrict(slots, refusal="in a {1..n} range (seq makes the same list)")
        return Word(self.text[start : self.position].replace("\\\n", ""), text, slots)

    def escaped(self) -> str:
        return self.skip(r"[\s\S]?", Context("bare", "right after a backslash"))

    def double(self) -> str:
        text = ""
        while (character := self.next('"')) != '"':
            text += character
            if character == MARK:
                self.found.append(Context("double"))
            elif character == "\\":
                text += self.escaped()
            elif character in "$`" and self.expansion(character, quoted=True) and self.take(MARK):
                self.found.append(Context("after variable"))
                text += MARK
        return text

    def expansion(self, character: str, *, quoted: bool) -> bool:
        """Read what follows a $ or a backtick. True if it was a name that more letters would lengthen."""
        if character == "`":
            self.skip(r"(?:[^`\\]|\\[\s\S])*`", Context("bare", "inside backticks (use $(...))"), "`")
        elif self.take(MARK):
            self.found.append(Context("bare", "right after a $"))
        elif self.match(r"\(?\\\n\(|\\\n"):
            raise _Unsure("a $ that is split over two lines")
        elif self.take("(("):
            self.arithmetic("(", "))")
        elif self.take("("):
            self.commands(nested=True)
        elif self.take("["):
            self.arithmetic("[", "]", command=True)
        elif self.take("{"):
            self.enclosed("", "}", "inside ${...}", quoted=quoted)
        elif not quoted and self.take("'"):
            body = self.skip(r"(?:[^'\\]|\\[\s\S])*'", Context("bare", "inside $'...'"), "$'")
            if not self.bash and "'" in body[:-1]:
                raise _Unsure("a $'...' that shells read differently")
        else:
            name = self.match(_VARIABLE)
            if name and name[0] == "$" and self.text[self.position : self.position + 1] in ("(", "{", "["):
                raise _Unsure("a $$ before a bracket")
            return bool(name and _NAME.match(name[0]))
        return False

    def arithmetic(self, opener: str, closer: str, *, command: bool = False) -> None:
        start = self.position
        self.enclosed(opener, closer[0], "in arithmetic or an array's index", quoted=True)
        inside = self.text[start : self.position]
        # Where this is not arithmetic after all, these would start a comment or a here-document.
        doubtful = command and re.search(r"(?:^|[\s;&|(])#" + ("" if self.bash else "|<<"), inside)
        if doubtful or not self.take(closer[1:]):
            raise _Unsure("a (( or [ that may or may not be arithmetic")

    def enclosed(self, opener: str, closer: str, refusal: str, *, quoted: bool) -> None:
        self.enter()
        first, level = len(self.found), 1
        while level:
            character = self.next(opener or "${")
            level += (character == opener) - (character == closer)
            if character == MARK:
                self.found.append(Context("bare"))
            elif character == "\\":
                self.escaped()
            elif character == '"':
                self.double()
            elif character == "'":
                body = self.skip(r"[^']*'", Context("single"), "'")
                if quoted and re.search(r'["$`\\(){}\[\]]', body):
                    raise _Unsure("a ' that shells read differently")
            elif character in "$`":
                self.expansion(character, quoted=quoted)
        self.restrict(range(first, len(self.found)), refusal=refusal)
        self.depth -= 1

    def document(self, document: _Document) -> None:
        body = ""
        endings: list[str | None] = []
        while self.position < len(self.text):
            found = self.match(r".*\n?" if document.raw else r"(?:[^\\\n]|\\[\s\S]?)*\n?")
            assert found
            written = found[0].removesuffix("\n").lstrip("\t" if document.strips_tabs else "")
            if written == document.delimiter:
                break
            pieces = (written if document.raw else written.replace("\\\n", "")).split(MARK)
            could_end = document.delimiter.startswith(pieces[0]) and document.delimiter.endswith(pieces[-1])
            split = "\n" in written and document.delimiter in (
                pieces[0],
                written.rpartition("\n")[2].lstrip(),
            )
            if split or (self.depth > 1 and pieces[0].startswith(document.delimiter)):
                raise _Unsure("a here-document whose end shells find differently")
            endings += [document.delimiter if could_end else None] * (len(pieces) - 1)
            body += found[0]
        inner = _Scanner(body, self.bash)
        inner.depth = self.depth
        inner.document_body(document.raw)
        # Inside $(...), bash looks for the end by other rules, which differ between its versions.
        rereader = "a here-document inside $(...)" if self.depth > 1 else ""
        for context, delimiter in zip(inner.found, endings, strict=True):
            self.found.append(context._replace(delimiter=delimiter, rereader=context.rereader or rereader))

    def document_body(self, raw: bool) -> None:
        if raw:
            self.skip(r"[\s\S]*", Context("raw document"))
        while self.position < len(self.text):
            character = self.next("")
            if character == MARK:
                self.found.append(Context("document"))
            elif character == "\\":
                self.escaped()
            elif character in "$`":
                first = len(self.found)
                if self.expansion(character, quoted=True) and self.take(MARK):
                    self.found.append(Context("bare", "right after a $name in a here-document (use ${name})"))
                self.restrict(range(first, len(self.found)), rereader="an expansion in a here-document")
