"""After a failure, the tensor that is blamed is the first wrong one, and the advice can be followed."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16

import detrt
from detrt import ModelOptions, SwapOptions
from detrt.graph.compile import read_network
from detrt.model.transformers_folder import DEMO, load_folder
from faults import attention_nodes, change_output, swap_levels, with_fault
from models import export_module, operators, pictures


def test_the_first_wrong_tensor_is_named(command, demo_swapped, tmp_path):
    faulty = with_fault(demo_swapped, swap_levels, tmp_path / "faulty.onnx")
    first = attention_nodes(read_network(faulty).network.graph)[0].outputs[0].name
    result = command("parity", "demo", faulty)
    assert (result.status, result.json["passed"]) == (1, False)
    assert f"goes wrong is {first}, from MSDeformableAttention" in result.text


class Loud(torch.nn.Module):
    """The demo, after a step that overflows FP16 and changes nothing in FP32."""

    def __init__(self):
        super().__init__()
        self.model = load_folder(DEMO, ModelOptions()).model

    def forward(self, images):
        return list(self.model(((images + 1) * 1024).square().sqrt() / 1024 - 1).values())


def test_a_naive_conversion_fails_at_the_overflow_and_its_repair_passes(tmp_path):
    sound = export_module(
        Loud(), {"images": pictures(2, (160, 160))}, tmp_path / "sound.onnx", ["logits", "pred_boxes"]
    )
    onnx.save(convert_float_to_float16(onnx.load(sound), keep_io_types=True), tmp_path / "naive.onnx")
    result = detrt.check_parity(sound, tmp_path / "naive.onnx")
    assert "/Mul_1_output_0, from Mul: it holds NaN or inf in FP16" in result.diagnosis
    repaired = detrt.swap(tmp_path / "naive.onnx", tmp_path / "repaired.onnx", SwapOptions(precision="fp16")).output
    assert operators(repaired)["GridSample"] == 0
    assert detrt.check_parity(sound, repaired).problems() == []


class Sensitive(Loud):
    """The demo, after a softmax that FP16 gets badly wrong and whose result hardly matters."""

    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Conv2d(3, 4, 1)
        torch.nn.init.normal_(self.scores.weight, generator=torch.Generator().manual_seed(0))
        torch.nn.init.constant_(self.scores.bias, 3000)
        self.mix = torch.nn.Conv2d(4, 3, 1, bias=False)
        torch.nn.init.constant_(self.mix.weight, 1e-4)

    def forward(self, images):
        return list(self.model(images + self.mix(self.scores(images).softmax(1))).values())


def test_a_fault_at_the_output_is_not_blamed_on_a_tensor_whose_error_does_no_harm(tmp_path):
    sound = export_module(
        Sensitive(), {"images": pictures(2, (160, 160))}, tmp_path / "a.onnx", ["logits", "pred_boxes"]
    )
    half = detrt.swap(sound, tmp_path / "half.onnx", SwapOptions(precision="fp16")).output
    assert (
        next(node for node in read_network(half).network.graph.nodes if node.op == "Softmax").outputs[0].dtype
        == np.float16
    )
    assert detrt.check_parity(sound, half).passed
    faulty = with_fault(half, lambda graph: change_output(graph, 1, "Mul", 1.05), tmp_path / "faulty.onnx")
    diagnosis = detrt.check_parity(sound, faulty).diagnosis
    assert re.match(r"The first tensor that goes wrong is pred_boxes, from Mul: it is off by 5.0% \(limit 0", diagnosis)
    assert "FP16" not in diagnosis


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_advice_names_no_option_in_use_and_no_internal_tensor(command, demo_onnx, precision):
    command("swap", demo_onnx, "-o", "swapped.onnx", "--precision", precision, "--no-slim")
    with_fault(Path("swapped.onnx"), lambda graph: change_output(graph, 1, "Mul", 1.2), Path("faulty.onnx"))
    command("parity", demo_onnx, "swapped.onnx", "--save", "data.npz")
    arguments = ["faulty.onnx", "--reference", "data.npz", "--precision", precision, "--no-slim", "--max-loss", 2]
    result = command("build", *arguments, "--end-to-end")
    assert (result.status, result.json["check"]["verdict"]) == (1, "failed")
    for words in (f"--precision {precision}", "--no-slim", "--max-loss", "detrt/"):
        assert words not in result.json["error"]
    assert all(re.search(r"\(limit [\d.]+\)$", failure) for failure in result.json["check"]["failures"])
    assert "the output boxes" in result.json["check"]["diagnosis"]
