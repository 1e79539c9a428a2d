"""Recognizing checkpoints that need their own project's code, and saying how that project exports them."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from detrt.errors import InputError


class Project(NamedTuple):
    name: str
    mark: str
    """This pattern is found in the name of one of the file's weights or pickled classes."""
    command: str
    """`{file}` stands for the checkpoint as a shell's argument, and `{text}` for it as a string in Python."""
    result: str = "the ONNX file"


_D_FINE_COMMAND = "python tools/deployment/export_onnx.py --check -c CONFIG.yml -r {file}"
PADDLE = Project(
    "PaddleDetection",
    r"\._variance$",
    "python tools/export_model.py -c CONFIG.yml -o weights={file} trt=True --output_dir=exported && paddle2onnx "
    "--model_dir exported/CONFIG --model_filename model.pdmodel --params_filename model.pdiparams "
    "--opset_version 16 --save_file model.onnx",
)
RT_DETR = Project(
    "RT-DETR",
    r"decoder\.dec_score_head\.",
    "python tools/export_onnx.py -c CONFIG.yml -r {file} --check",
)
# The first that matches is taken, so a project comes before the one that it was derived from.
_PROJECTS = (
    Project("ultralytics", r"^ultralytics\.|model\.\d+\.dec_score_head\.", "yolo export model={file} format=onnx"),
    Project(
        "rfdetr",
        r"^rfdetr\.|backbone\.0\.encoder\.encoder\.embeddings\.",
        'python -c "import rfdetr; rfdetr.from_checkpoint({text}).export()"',
    ),
    Project(
        "MMDetection",
        r"^mm(engine|det|cv)\.|bbox_head\.(cls_branches|fc_cls)\.",
        "python mmdeploy/tools/deploy.py mmdeploy/configs/mmdet/detection/detection_onnxruntime_static.py "
        "CONFIG.py {file} IMAGE.jpg --work-dir exported",
    ),
    Project(
        "transformers",
        r"^transformers\.models\..*\.modeling_|model\.decoder\.layers\.0\.(encoder|cross)_attn\.",
        "save_pretrained(FOLDER) on the model that has these weights, and on its image processor",
        "that folder",
    ),
    Project("DEIMv2", r"decoder\.layers\.0\.swish_ffn\.", _D_FINE_COMMAND),
    Project("DEIM", r"decoder\.query_pos_head\.layers\.2\.", _D_FINE_COMMAND),
    Project("D-FINE or DEIM", r"decoder\.pre_bbox_head\.", _D_FINE_COMMAND),
    PADDLE,
    RT_DETR,
)


def project_of(names: Collection[str]) -> Project | None:
    """`names` are those of a file's weights, and of the classes that are pickled in it."""
    return next((project for project in _PROJECTS if any(re.search(project.mark, name) for name in names)), None)


def needs_own_code(path: Path, project: Project, reason: str = "") -> InputError:
    command = project.command.format(file=shlex.quote(str(path)), text=repr(str(path)))
    return InputError(
        f"{path} needs the code of {project.name}{reason}, and detrt runs no code from a file. "
        f"Run this with that project, and pass {project.result}: {command}"
    )
