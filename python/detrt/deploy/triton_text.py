"""Reading a config.pbtxt, and changing its values in place so that its comments and its layout stay.

protobuf's parser keeps no comments and no positions, so a small scanner here finds where each field is written.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message
from tritonclient.grpc import model_config_pb2 as schema

from detrt.errors import InputError, first_line
from detrt.files import read_bytes

BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"

_TOKEN = re.compile(r"""\#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S""")
_CLOSERS = {"{": "}", "<": ">"}
_MAX_DEPTH = 32

_Edit = tuple[int, int, str]
"""The text from a start to an end is replaced by a string."""


@dataclass(frozen=True)
class ConfigText:
    text: str
    """Bytes that are not UTF-8, as in a comment that was saved in another encoding, are kept as surrogates."""
    config: Any
    unknown_fields: list[str]
    """These are in the text but not in the installed schema, and so not in `config`."""

    def as_bytes(self) -> bytes:
        return self.text.encode(errors="surrogateescape")


@dataclass
class _Value:
    """The place of a scalar, or of a message with its braces."""

    start: int
    end: int
    fields: list["_Field"] = field(default_factory=list)
    comma: int | None = None
    """In a list, this is the place of the comma that follows."""


@dataclass(frozen=True)
class _Field:
    name: str
    start: int
    end: int
    values: list[_Value]
    value_span: tuple[int, int]
    """This covers the value, or the whole list with its brackets."""


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (token for token in _TOKEN.finditer(text, text.startswith(BOM)) if token[0][0] != "#")
        self._word, self._start, self._taken_to = "", 0, 0
        self._advance()

    def document(self) -> _Value:
        return _Value(0, len(self._text), self._fields("", 0))

    def _advance(self) -> None:
        self._taken_to, token = self._start + len(self._word), next(self._tokens, None)
        self._word, self._start = (token[0], token.start()) if token else ("", len(self._text))

    def _accept(self, *words: str) -> bool:
        if is_next := self._word in words:
            self._advance()
        return is_next

    def _require(self, is_found: object, expected: str) -> None:
        if not is_found:
            line = self._text.count("\n", 0, self._start) + 1
            actual = ascii(self._word[:40]) if self._word else "the end of the file"
            raise text_format.ParseError(f"line {line}: expected {expected}, not {actual}")

    def _fields(self, closer: str, depth: int) -> list[_Field]:
        self._require(depth < _MAX_DEPTH, "fewer nested blocks")
        fields = []
        while not self._accept(closer):
            name, start = self._word, self._start
            self._require(name.isidentifier(), f"a field's name or {closer}" if closer else "a field's name")
            self._advance()
            self._accept(":")
            value_start = self._start
            values = self._list(depth) if self._accept("[") else [self._value(depth)]
            value_span = value_start, self._taken_to
            self._accept(",", ";")
            fields.append(_Field(name, start, self._taken_to, values, value_span))
        return fields

    def _list(self, depth: int) -> list[_Value]:
        values: list[_Value] = []
        while not self._accept("]"):
            if values:
                values[-1].comma = self._start
                self._require(self._accept(","), "a comma or ]")
            values.append(self._value(depth))
        return values

    def _value(self, depth: int) -> _Value:
        first, start = self._word, self._start
        self._require(re.match(r"""[{<\w.+-]|["'].""", first), "a value")
        self._advance()
        fields = self._fields(_CLOSERS[first], depth + 1) if first in _CLOSERS else []
        while first[0] in "\"'" and self._word.startswith(('"', "'")):  # Adjacent strings are one value.
            self._advance()
        return _Value(start, self._taken_to, fields)


def read(path: Path) -> ConfigText:
    try:
        return parse(read_bytes(path).decode(errors="surrogateescape"))
    except text_format.ParseError as error:
        raise InputError(
            f"{path} does not parse ({first_line(error)}), so nothing was changed. Correct it, or delete it to get a "
            "new one. If it is right for a newer Triton, upgrade tritonclient."
        ) from error


def parse(text: str) -> ConfigText:
    # protobuf's allow_unknown_field fails on `name [ {...} ]`, which is how Triton's manual writes lists. Unknown
    # fields are blanked instead, which also keeps the line numbers in errors right.
    unknown = list(_unknown_fields(_Scanner(text).document(), schema.ModelConfig.DESCRIPTOR))
    blanks = [(entry.start, entry.end, re.sub(".", " ", text[entry.start : entry.end])) for entry in unknown]
    config = text_format.Parse(_apply(text, blanks).removeprefix(BOM), schema.ModelConfig())
    return ConfigText(text, config, list(dict.fromkeys(entry.name for entry in unknown)))


def _unknown_fields(block: _Value, descriptor: Any) -> Iterator[_Field]:
    for entry in block.fields:
        if (known := descriptor.fields_by_name.get(entry.name)) is None:
            yield entry
        elif known.message_type:
            for value in entry.values:
                yield from _unknown_fields(value, known.message_type)


def as_text(message: Any, one_line: bool = False) -> str:
    return text_format.MessageToString(message, as_one_line=one_line, use_short_repeated_primitives=True)


def edited(original: ConfigText, wanted: Any) -> ConfigText:
    """Change as little of the text as makes it say `wanted`. New entries of a list must be its last."""
    text = original.text
    result = parse(_apply(text, list(_Editor(text).edits(original.config, wanted))))
    if result.config != wanted:
        raise InputError("config.pbtxt is written in a way that detrt cannot edit safely: make the change by hand")
    return result


def _apply(text: str, edits: list[_Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[position:start], replacement]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _only(message: Any, name: str) -> Any:
    """Copy one field of a message into an empty one."""
    return type(message)(**{known.name: value for known, value in message.ListFields() if known.name == name})


class _Editor:
    def __init__(self, text: str) -> None:
        self._text, self._document = text, _Scanner(text).document()
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def edits(self, old: Any, new: Any, block: _Value | None = None) -> Iterator[_Edit]:
        """Yield the edits that turn the message `old`, which is written in `block`, into `new`."""
        block, added = block or self._document, type(new)()
        for name, known in old.DESCRIPTOR.fields_by_name.items():
            if (wanted := _only(new, name)) == _only(old, name):
                continue
            entries, value = [entry for entry in block.fields if entry.name == name], getattr(new, name)
            if not entries:
                added.MergeFrom(wanted)
            elif known.message_type is None:
                # protobuf does not print a number that is zero.
                yield (*entries[0].value_span, as_text(wanted).partition(": ")[2].strip() or "0")
                yield from (self._deletion(entry.start, entry.end) for entry in entries[1:])
            elif not isinstance(value, Message):
                unwritten = list(value)
                yield from self._list_edits(entries, list(getattr(old, name)), unwritten)
                getattr(added, name).extend(unwritten)
            elif new.HasField(name):
                yield from self.edits(getattr(old, name), value, entries[0].values[0])
            else:
                yield self._deletion(entries[0].start, entries[0].end)
        if added.ListFields():
            yield self._insertion(block, added)

    def _list_edits(self, entries: list[_Field], old: list[Any], unwritten: list[Any]) -> Iterator[_Edit]:
        """Edit each old message into the first of its name in `unwritten`, and take that out. Delete the others."""
        messages = iter(old)
        for entry in entries:
            kept, dropped = [], []
            for value, message in zip(entry.values, messages, strict=False):
                names = [other.name for other in unwritten]
                if message.name in names:
                    kept.append(value)
                    yield from self.edits(message, unwritten.pop(names.index(message.name)), value)
                else:
                    dropped.append(value)
            if dropped and not kept:
                yield self._deletion(entry.start, entry.end)
            elif dropped:
                yield from (self._deletion(v.start, v.end if v.comma is None else v.comma + 1) for v in dropped)
                if (comma := kept[-1].comma) is not None:
                    yield comma, comma + 1, ""

    def _indent(self, position: int) -> str | None:
        """Return the blanks before a position, or None if something else precedes it on its line."""
        before = self._text[self._text.rfind("\n", 0, position) + 1 : position]
        return None if before.strip() else before

    def _deletion(self, start: int, end: int) -> _Edit:
        indent, rest = self._indent(start), re.match(r"[ \t\r]*\n", self._text[end:])
        return (start - len(indent), end + rest.end(), "") if rest and indent is not None else (start, end, "")

    def _insertion(self, block: _Value, added: Any) -> _Edit:
        """Write the fields of `added` at the end of a block, on lines of their own if the block's end has one."""
        if block is self._document:
            position, indent, lead = block.end, "", self._newline if self._indent(block.end) is None else ""
        elif (outer := self._indent(block.end - 1)) is None:
            space = "" if self._text[block.end - 2].isspace() else " "
            return block.end - 1, block.end - 1, f"{space}{as_text(added, one_line=True)} "
        else:
            position, lead = block.end - 1 - len(outer), ""
            indent = (self._indent(block.fields[-1].start) if block.fields else None) or f"{outer}  "
        return position, position, lead + "".join(indent + line + self._newline for line in as_text(added).splitlines())
