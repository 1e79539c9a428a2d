"""The labels that `--save` draws."""

import pytest
from PIL import ImageFont

from detrt.detection import drawing, fonts


def test_a_name_that_no_font_has_gives_way_to_its_id():
    assert drawing._label("sink", 7, 0.5, 11)[0] == "sink 0.50"
    assert drawing._label("sink \U000e0fff\U0010fffd", 7, 0.5, 11)[0] == "7 0.50"


@pytest.mark.parametrize("name", ["café", "Туалет"])
def test_letters_beyond_ascii_come_from_a_font_that_has_them(name):
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("needs the font DejaVu Sans")
    font = fonts.font_for(name, 16)
    assert len({bytes(font.getmask(letter)) for letter in name}) == len(set(name))
