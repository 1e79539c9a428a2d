"""Reads compiled kernels with cuobjdump, which needs no GPU."""

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from benchmarks.attention.contender import Missing

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w\s+)?([\w.]+)([^;]*);", re.MULTILINE)
_RESOURCES = re.compile(r"Function (\w+):\s+(.*)")


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    operands: str


def _cuobjdump(library: Path, *arguments: str) -> str:
    folders = [*Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin"), *os.get_exec_path(), "/usr/local/cuda/bin"]
    path = os.pathsep.join(map(str, folders))
    if not (shutil.which("cuobjdump", path=path) and shutil.which("nvdisasm", path=path)):
        raise Missing("needs cuobjdump and nvdisasm: pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm")
    if not library.exists():
        raise Missing(f"{library} is not compiled")
    command = ["cuobjdump", *arguments, str(library)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    if process.returncode:
        raise Missing(f"cuobjdump failed: {process.stderr.strip()}")
    return process.stdout


def architectures(library: Path) -> list[int]:
    return sorted({int(number) for number in re.findall(r"\.sm_(\d+)\.cubin", _cuobjdump(library, "--list-elf"))})


def resources(library: Path, architecture: int) -> dict[str, dict[str, int]]:
    """Map each kernel's mangled name to its resource usage: REG, STACK, SHARED, LOCAL and more."""
    text = _cuobjdump(library, "--dump-resource-usage", "-arch", f"sm_{architecture}")
    return {
        name: {key: int(number) for key, number in re.findall(r"(\S+):(\d+)", usage)}
        for name, usage in _RESOURCES.findall(text)
    }


def disassemble(library: Path, architecture: int, pattern: str) -> dict[str, list[Instruction]]:
    """Disassemble the kernels whose mangled names match, up to the last EXIT. Only padding and subroutines follow."""
    # Naming the functions would make cuobjdump read the whole library again for each.
    text, kernels = _cuobjdump(library, "--dump-sass", "-arch", f"sm_{architecture}"), {}
    for listing in text.split("Function : ")[1:]:
        if re.search(pattern, name := listing.split(maxsplit=1)[0]):
            code = [Instruction(int(address, 16), *rest) for address, *rest in _INSTRUCTION.findall(listing)]
            kernels[name] = code[: max(i for i, line in enumerate(code) if line.opcode == "EXIT") + 1]
    if not kernels:
        raise Missing(f"{library.name} has no such kernel for sm_{architecture}")
    return kernels


def innermost_loops(code: list[Instruction]) -> list[list[Instruction]]:
    branches = [(re.search(r"0x(\w+)\s*$", line.operands), line) for line in code if line.opcode.startswith("BRA")]
    spans = {(int(target[1], 16), line.address) for target, line in branches if target}
    loops = {(start, end) for start, end in spans if start <= end}
    inner = [(a, b) for a, b in loops if not any(a <= c and d <= b for c, d in loops - {(a, b)})]
    return [[line for line in code if start <= line.address <= end] for start, end in sorted(inner)]
