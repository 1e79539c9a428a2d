"""Keeping the secrets in cameras' URLs out of messages, results and files that others can read.

A camera takes its password before an @, in a query, or in the path, as in /user=admin&password=secret&channel=1.
"""

import re

SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+"

_PASSWORD_IN_PATH = re.compile(r"(?:(?<=password=)|(?<=passwd=)|(?<=pass=)|(?<=pwd=)).*?(?=[&_]\w+=|\Z)", re.I | re.S)
_URL_IN_TEXT = re.compile(rf"""({SCHEME}://?)(\S+?)(?=['"),.:\]]*(?:\s|\Z))""")
"""A URL that was taken for a path has lost one of its slashes. The punctuation after it is no part of it."""
_SECRET = re.compile(rb"\b(?!file:)[a-z]+://\S*[@?=]", re.IGNORECASE)


def public_part(address: str) -> str:
    """Return what follows a URL's scheme, without the user, the password and the query."""
    return _PASSWORD_IN_PATH.sub("", re.split(r"[?#]", address.rpartition("@")[2], maxsplit=1)[0])


def without_secrets(text: str) -> str:
    """Cut every URL in the text down to its public part."""
    return _URL_IN_TEXT.sub(lambda url: url[1] + public_part(url[2]), text)


def may_hold_secret(content: bytes) -> bool:
    """Tell whether a file has a URL with any parameter at all, since a password may go by any name."""
    return bool(_SECRET.search(content))
