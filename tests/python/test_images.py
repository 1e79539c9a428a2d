"""One picture, however it was saved or passed."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

from detrt import InputError
from detrt.detection.images import MAX_PIXELS, read_image, upright_size

PHOTO = Image.open(Path(skimage.data.__file__).parent / "chelsea.png").convert("RGB")
GREY = PHOTO.convert("L")
DEEP = np.asarray(GREY).astype(np.uint16) * 257
PALETTE = PHOTO.quantize(64)
UNDO = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def same(image, expected):
    return image.mode == "RGB" and np.array_equal(image, expected.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", UNDO)
def test_exif_rotation_is_undone(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    small = PHOTO.resize((45, 30))
    small.transpose(UNDO[orientation]).save(path, exif=exif, lossless=True)
    assert same(read_image(path), small)
    assert upright_size(path) == small.size
    with Image.open(path) as opened:
        assert same(read_image(opened), small)
        assert same(read_image(opened), small)


@pytest.mark.parametrize(
    ("stored", "name", "expected"),
    [
        (GREY, "grey.png", GREY),
        (GREY.convert("LA"), "grey-alpha.png", GREY),
        (Image.fromarray(DEEP), "deep.png", GREY),
        (Image.fromarray(DEEP), "deep.pgm", GREY),
        (Image.fromarray(DEEP.astype(">u2")), "big-endian.tif", GREY),
        (Image.fromarray(np.asarray(GREY) / np.float32(255)), "float.tif", GREY),
        (PALETTE, "palette.gif", PALETTE),
        (PHOTO.convert("RGBA"), "alpha.png", PHOTO),
        (PHOTO.convert("CMYK"), "cmyk.tif", PHOTO),
        (PHOTO, "猫 Кот.BMP", PHOTO),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_gives_the_same_picture(tmp_path, stored, name, expected):
    stored.save(tmp_path / name)
    assert same(read_image(tmp_path / name), expected)
    assert same(read_image(stored), expected)


def test_what_lies_under_clear_pixels_does_not_matter():
    hidden = Image.new("RGBA", (4, 4), (200, 10, 10, 0))
    assert same(read_image(hidden), Image.new("RGB", (4, 4), "white"))


def test_arrays_of_each_type_give_the_same_picture():
    pixels = np.asarray(PHOTO)
    for array in (pixels, np.asfortranarray(pixels), pixels / 255, pixels.astype(np.uint16) * 257):
        assert same(read_image(array, "array"), PHOTO)
    assert same(read_image(np.asarray(GREY)[..., None], "array"), GREY)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 20, 30), np.uint8), "its shape is 3x20x30"),
        (np.full((9, 9, 3), 200.0), "floats from 0 to 1"),
        (np.full((9, 9, 3), np.nan), "floats from 0 to 1"),
        (np.zeros((0, 9, 3), np.uint8), "no pixels"),
    ],
)
def test_an_array_that_would_be_misread_is_refused(array, cause):
    with pytest.raises(InputError, match=f"frame: .*{cause}"):
        read_image(array, "frame")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(InputError, match=f"huge.png: .*limit of {MAX_PIXELS:,}"):
        read_image(path)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("kind", ["array", "grey.png", "colour.png", "colour.tiff", "colour, deflated.tiff"])
def test_fewer_bits_in_sixteen_need_the_option(tmp_path, kind, bits):
    picture = GREY if kind == "grey.png" else PHOTO
    source = deep = np.asarray(picture).astype(np.uint16) << (bits - 8)
    if kind.endswith("tiff"):
        tifffile.imwrite(source := tmp_path / kind, deep, compression="zlib" if "deflated" in kind else None)
    elif kind.endswith("png"):
        (source := tmp_path / kind).write_bytes(deep_png(deep))
    with pytest.raises(InputError, match=f"may use only {bits} of them: say how many with --bits"):
        read_image(source, "picture")
    assert same(read_image(source, bits=bits), picture)
    with pytest.raises(InputError, match="does not fit in --bits 9"):
        read_image(source, "picture", bits=9)


def deep_png(pixels):
    """Pillow cannot write colours of 16 bits."""
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
