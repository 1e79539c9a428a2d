"""The commands in the manual, for tests that run them."""

import re

from conftest import ROOT


def commands_under(page, heading):
    """The shell blocks of one section, joined."""
    section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", (ROOT / page).read_text(), re.M | re.S)[1]
    blocks = re.findall(r"^```sh\n(.*?)^```", section, re.M | re.S)
    assert blocks
    return "".join(blocks)
