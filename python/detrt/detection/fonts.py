"""Finding a font that has the letters of a class's name. Pillow's own font has little more than ASCII."""

from contextlib import suppress
from functools import cache

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SYSTEM_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc")
"""These cover European and East Asian letters. Pillow looks for them in the system's folders."""
_NO_LETTER = "\U0010ffff"
"""No font has this character, so it shows what a font draws for one that it lacks."""


@cache
def default_font(size: int) -> Font:
    return ImageFont.load_default(size)


@cache
def font_for(text: str, size: int) -> Font | None:
    """Return the first font that has all the letters of the text, if there is one."""
    if text.isascii():
        return default_font(size)
    return next((font for font in _system_fonts(size) if _has_letters(font, text)), None)


@cache
def _system_fonts(size: int) -> list[Font]:
    fonts: list[Font] = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, size))
    return fonts


def _has_letters(font: Font, text: str) -> bool:
    missing = bytes(font.getmask(_NO_LETTER))
    return all(bytes(font.getmask(letter)) != missing for letter in text)
