"""GLib's key files, which is the format of nvinfer's and deepstream-app's configurations."""

import unicodedata

Groups = dict[str, dict[str, str]]


def is_one_line(text: str) -> bool:
    """Tell whether a text has no line break, no control character and no byte that was not UTF-8."""
    return not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text)


def group(name: str, *entries: tuple[str, object] | str | None) -> str:
    """Return a group's text. An entry is a key with its value, or a comment, or None to leave it out."""
    lines = [f"# {entry}" if isinstance(entry, str) else _assignment(*entry) for entry in entries if entry]
    return "\n".join([f"[{name}]", *lines, ""])


def _assignment(key: str, value: object) -> str:
    """Only a backslash has a meaning inside a value. `#`, `;`, `=` and `%` have none."""
    text = str(int(value) if isinstance(value, bool) else value)
    assert is_one_line(text) and text == text.strip()  # noqa: PT018
    return f"{key}={text}".replace("\\", "\\\\")


def read_groups(text: str) -> Groups:
    """Read the values as they are written. As in GLib, groups of one name are merged and a key's last value counts."""
    groups: Groups = {}
    values: dict[str, str] = {}
    for line in map(str.strip, text.split("\n")):
        key, has_value, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            values = groups.setdefault(line[1:-1], {})
        elif has_value and not line.startswith("#"):
            values[key.strip()] = value.strip()
    return groups
