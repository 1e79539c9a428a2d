"""Checks the machine code that nvcc generated for the kernels, for every architecture in the build."""

import math
import re

import pytest

from benchmarks.attention import instructions, sass
from benchmarks.attention.contender import Missing
from native import built_library

VARIANTS = 19


@pytest.fixture(scope="module")
def library(native_build):
    return built_library(native_build, "libdetrt_kernels.so")


@pytest.fixture(scope="module")
def architectures(library):
    try:
        compiled = sass.architectures(library)
    except Missing as error:
        pytest.skip(str(error))
    assert compiled
    return compiled


def test_no_kernel_uses_local_memory(library, architectures):
    for architecture in architectures:
        kernels = sass.resources(library, architecture)
        assert len(kernels) == 4 * VARIANTS
        assert {(usage["STACK"], usage["LOCAL"]) for usage in kernels.values()} == {(0, 0)}


def test_the_fast_variants_move_values_as_widely_as_their_heads_allow(library, architectures):
    """Disassembling every architecture takes minutes, so this checks the Jetson Orin's, or else the build's first."""
    for architecture in [87] if 87 in architectures else architectures[:1]:
        kernels = sass.disassemble(library, architecture, r"LayoutI(f|6__half)Li[1-9]")
        assert len(kernels) == 4 * (VARIANTS - 1)
        for name, code in kernels.items():
            element, channels = re.search(r"LayoutI(f|6__half)Li(\d+)", name).groups()
            width = {16: ".128", 8: ".64", 4: ""}[math.gcd(16, int(channels) * (4 if element == "f" else 2))]
            opcodes = [line.opcode.removesuffix(".SYS") for line in code]
            # The other inputs go through the read-only path, which marks their loads.
            value_loads = {opcode for opcode in opcodes if opcode.startswith("LDG") and "CONSTANT" not in opcode}
            assert value_loads == {f"LDG.E{width}"}, name
            assert [opcode for opcode in opcodes if opcode.startswith("STG")] == [f"STG.E{width}"], name
            if element != "f" and not re.search(r"Li0E|schedule3", name):
                assert not sass.innermost_loops(code), f"{name} has a loop, so its loads do not overlap"


def test_rtdetrs_block_leaves_the_l1_cache_to_the_values(library, architectures):
    """CUDA adds 1 KB of its own to the figure on some architectures."""
    for architecture in architectures:
        kernels, pattern = sass.resources(library, architecture), instructions.OURS["detrt, fused"].pattern
        (usage,) = (usage for name, usage in kernels.items() if re.search(pattern, name))
        assert usage["SHARED"] <= 2560 + 1024


def test_rtdetr_takes_at_most_150_instructions_for_each_output_value(library, architectures):
    for architecture in architectures:
        count = instructions.count(library, architecture, instructions.OURS["detrt, fused"])
        assert count.is_whole_kernel
        # Converting and multiplying 48 corners takes 96, so less would be a miscount.
        assert 96 < count.instructions <= 150, f"sm_{architecture}"


def test_a_kernel_that_loops_is_counted_by_its_loop(library, architectures):
    any_points = instructions.Kernel("FormE0E.*6__halfLi32ELi0E")
    count = instructions.count(library, architectures[0], any_points)
    assert not count.is_whole_kernel
    assert 96 < count.instructions < 200
