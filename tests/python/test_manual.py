"""The manual's commands run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import click
import pytest

from conftest import ROOT
from detrt.cli.main import cli
from manual import commands_under

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
needs_rtx = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="needs tensorrt-rtx")


@needs_rtx
@pytest.mark.parametrize(
    ("page", "heading", "result"),
    [
        ("README.md", "Your own model", "model.engine"),
        ("docs/getting-started.md", "Step by step", "swapped.onnx"),
    ],
)
def test_shell_examples(page, heading, result, tmp_path):
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", commands_under(page, heading)], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / result).stat().st_size


@needs_rtx
def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.M | re.S):
        exec(block, {})
    assert (tmp_path / "demo.engine").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    text = page.read_text()
    for block in re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S):
        for line in re.findall(r"^detrt (.*)", block.replace("\\\n", ""), re.M):
            name, *arguments = shlex.split(line, comments=True)
            assert cli.commands[name].make_context(name, arguments, click.Context(cli))
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
