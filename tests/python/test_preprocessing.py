"""A model gets the pixels that its own library would give it."""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

from detrt.conventions import Preprocessing
from detrt.detection.feeding import Feeder
from detrt.detection.resizing import resize
from detrt.detection.transformers_settings import read_folder_settings
from detrt.tensors import TensorSpec

PHOTO = Image.open(Path(skimage.data.__file__).parent / "chelsea.png").convert("RGB")
SQUARE, BOUNDS = {"height": 100, "width": 100}, {"max_height": 90, "max_width": 100}
SETTINGS = [
    {},
    {"size": {"height": 96, "width": 128}, "resample": 3, "do_normalize": True, "image_mean": 0.5, "image_std": 0.25},
    {"size": SQUARE, "do_rescale": False, "do_normalize": False},
    {"size": SQUARE, "rescale_factor": 1 / 127.5, "do_normalize": True, "image_mean": [1, 1, 1]},
    {"size": SQUARE, "do_pad": False, "pad_size": {"height": 128, "width": 128}},
    {"size": SQUARE, "do_pad": True, "pad_size": {"height": 128, "width": 160}},
    {"size": BOUNDS, "do_pad": True, "pad_size": SQUARE},
    {"size": BOUNDS, "do_pad": False},
    {"size": {"shortest_edge": 60, "longest_edge": 200}},
    {"size": {"shortest_edge": 90, "longest_edge": 111}, "do_pad": True, "pad_size": {"height": 128, "width": 128}},
]
PROCESSORS = (
    "RTDetrImageProcessorPil",
    "DetrImageProcessorPil",
    "DeformableDetrImageProcessor",
    "RfDetrImageProcessor",
)


def assert_same_input(folder, processor, settings, photo=PHOTO):
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": processor} | settings))
    theirs = getattr(transformers, processor).from_pretrained(folder)(photo, return_tensors="np")
    conventions, size, *_ = read_folder_settings(folder)
    assert not conventions.unknown()
    inputs = {"images": TensorSpec("float32", (1, 3, *size)), "mask": TensorSpec("int64", (1, *size))}
    ours = {name: spec.empty(1) for name, spec in inputs.items()}
    Feeder(inputs, pixels := conventions.preprocessing).fill(ours, 0, photo)

    height, width = theirs["pixel_values"].shape[2:]
    assert ours["mask"].sum() == theirs.get("pixel_mask", np.ones((height, width))).sum()
    levels = (
        np.abs(ours["images"][..., :height, :width] - theirs["pixel_values"]).max() * min(pixels.std) / pixels.scale
    )
    assert levels <= (0.01 if processor.endswith("Pil") else 2.01)  # torchvision rounds in another way than Pillow.


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_input_is_that_of_transformers_own_processor(tmp_path, processor, settings):
    assert_same_input(tmp_path, processor, settings)


def test_older_settings_and_tall_images_are_read_as_transformers_reads_them(tmp_path):
    assert_same_input(tmp_path, "DetrImageProcessorPil", {"size": 80, "max_size": 100})
    assert_same_input(tmp_path, "DetrImageProcessorPil", SETTINGS[-1], PHOTO.transpose(Image.Transpose.ROTATE_90))
    assert_same_input(tmp_path, "PPDocLayoutV3ImageProcessor", {"size": SQUARE})


@pytest.mark.parametrize("settings", [{"do_resize": False}, {"image_processor_type": "OtherImageProcessor"}])
def test_settings_that_do_not_say_how_images_are_resized_leave_it_unknown(tmp_path, settings):
    stated = {"image_processor_type": "RTDetrImageProcessor"} | settings
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated))
    assert read_folder_settings(tmp_path).conventions.is_unknown("resize")


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(97, 64), (700, 333)])
def test_resizing_without_antialiasing_is_pytorchs(resample, size):
    pixels = torch.tensor(np.asarray(PHOTO), dtype=torch.float64).permute(2, 0, 1)[None]
    theirs = torch.nn.functional.interpolate(pixels, size[::-1], mode=resample)[0].permute(1, 2, 0).clip(0, 255)
    ours = resize(PHOTO, size, Preprocessing(resample=resample, antialias=False))
    assert np.abs(np.asarray(ours) - theirs.numpy()).max() <= 0.501
