"""Making text safe to print, and breaking sentences and commands into lines."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator

# These are the control characters, those that reverse the direction of text, and the bytes of a name that is no UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PHRASE = re.compile(
    r"""(?:
        pip\ install\ (?=\S) | detrt\ (?:plugin\ )?(?=\w)  # A short command stays whole.
        | --[\w-]+\ (?=[A-Z0-9]|fp\d|int8)                 # An option stays with its value.
        | \b(?:limit|batch)\ (?=\d)                        # A number stays with its name,
        | (?<!\S)[\d.]*\d\ (?:(?:of|to|\+/-|-)\ )?(?=\S)   # and with what follows: 3 ms, 4 of 287, 1 - IoU.
        | [^\ ]
    )+""",
    re.VERBOSE,
)
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|[^ ])+""")


def printable(text: str) -> str:
    """Spell out each character that a terminal would obey or cannot show, as `\\x1b` for an escape."""
    return _UNPRINTABLE.sub(lambda match: _spell_out(match[0]), text)


def _spell_out(character: str) -> str:
    is_raw_byte = "\udc80" <= character <= "\udcff"
    data = os.fsencode(character) if is_raw_byte else character.encode(errors="surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in data)


def width_of(text: str) -> int:
    """Count the columns that the text takes. A Chinese character, for one, takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(lead: str, text: str, indent: int, width: int | None) -> Iterator[str]:
    """Break the text, which follows the `lead`, at spaces. Without a `width` it stays one line."""
    lead, text = printable(lead), printable(text)
    if width is None or width_of(lead + text) <= width:
        yield (lead + text).rstrip(" ")
    else:
        yield from _fill(lead, _PHRASE.findall(text), indent, width)


def wrap_command(command: str, indent: int, width: int | None) -> Iterator[str]:
    """Break a command between its words, with the backslashes that make a shell read it as one line."""
    phrases: list[str] = []
    awaits_value = False
    for word in map(_printable_word, _SHELL_WORD.findall(command)):
        if awaits_value and not word.startswith("-"):
            phrases[-1] += f" {word}"
        else:
            phrases.append(word)
        awaits_value = word.startswith("-") and "=" not in word
    whole = " " * indent + " ".join(phrases)
    if width is None or width_of(whole) <= width:
        yield whole
        return
    *lines, last = _fill(" " * indent, phrases, indent + 2, width - len(" \\"))
    yield from (f"{line} \\" for line in lines)
    yield last


def _printable_word(word: str) -> str:
    """Inside $'...', a shell turns a character that was spelled out back into itself."""
    if not _UNPRINTABLE.search(word):
        return word
    meaning = "".join(shlex.split(word))
    return "$'" + printable(re.sub(r"['\\]", r"\\\g<0>", meaning)) + "'"


def _fill(lead: str, phrases: Iterable[str], indent: int, width: int) -> Iterator[str]:
    """No phrase is cut. A long one gives up the indent that it needs, and one too long for any line stays in place."""
    line, gap = lead, ""
    for phrase in phrases:
        room = width - width_of(phrase)
        if room >= 0 and width_of(line + gap) > room:
            if line.strip():
                yield line.rstrip(" ")
            line, gap = " " * min(indent, room), ""
        line, gap = line + gap + phrase, " "
    yield line
