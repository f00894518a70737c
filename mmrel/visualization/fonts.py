"""Finds installed fonts for names in any script. matplotlib's DejaVu Sans draws all that it can."""

import sys
import unicodedata
import warnings
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Importing matplotlib takes time, which names in ASCII do not need.
    from matplotlib.figure import Figure

_MATPLOTLIB = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
DEFAULT_FONT = str(_MATPLOTLIB / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@lru_cache(maxsize=4096)
def fonts_of(text: str) -> tuple[str, ...]:
    """Each letter's font file. There are as few as can be, since a script's letters join only within one font."""
    if text.isascii():
        return (DEFAULT_FONT,) * len(text)
    missing = {letter for letter in text if letter.isprintable()}
    if _letters_in(DEFAULT_FONT, missing) == missing:
        return (DEFAULT_FONT,) * len(text)

    chosen: dict[str, str] = {}
    offers = {font: _letters_in(font, missing) for font in (DEFAULT_FONT, *_installed_fonts())}
    while missing:
        best = max(offers, key=lambda font: len(offers[font] & missing))
        if not offers[best] & missing:
            _warn_of_missing_font(min(missing))
            break
        chosen |= dict.fromkeys(offers[best] & missing, best)
        missing -= offers[best]

    fonts = [DEFAULT_FONT]
    for letter in text:
        fonts.append(chosen.get(letter, fonts[-1]))  # A joiner, which has no shape, stays with the letter before it.
    return tuple(fonts[1:])


def fit_fonts(figure: "Figure") -> None:
    """Give each text in `figure` fonts that have its letters."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        fonts = list(dict.fromkeys(fonts_of(text.get_text())))
        if set(fonts) - {DEFAULT_FONT}:
            text.set_fontfamily([_family(font) for font in fonts])  # A letter comes from the first that has it.


def _letters_in(font: str, letters: set[str]) -> set[str]:
    return {letter for letter in letters if letter in _alphabet(font)}


@cache
def _alphabet(font: str) -> str:
    """As one string, which takes far less memory than a set."""
    from matplotlib.ft2font import FT2Font

    return "".join(chr(code) for code in FT2Font(font).get_charmap() if code <= sys.maxunicode)


@cache
def _installed_fonts() -> list[str]:
    """Plain sans-serif ones first. matplotlib's own list is stored, and so lacks fonts that were installed since."""
    from matplotlib.font_manager import findSystemFonts, ttfFontProperty
    from matplotlib.ft2font import FT2Font

    ranks = {}
    for font in findSystemFonts():
        try:
            entry = ttfFontProperty(FT2Font(font))
        except (OSError, RuntimeError):  # Damaged, or made of bitmaps as emoji are.
            continue
        if "lastresort" not in entry.name.replace(" ", "").lower():  # It has a placeholder for every letter.
            is_plain = entry.style == "normal" and entry.weight == 400
            ranks[font] = (not is_plain, "Sans" not in entry.name, "Mono" in entry.name, font)
    return sorted(ranks, key=ranks.__getitem__)


@cache
def _family(font: str) -> str:
    from matplotlib.font_manager import fontManager
    from matplotlib.ft2font import FT2Font

    fontManager.addfont(font)
    return FT2Font(font).family_name


def _warn_of_missing_font(letter: str) -> None:
    """Python shows each wording once, so this names the script and not the letter."""
    script = unicodedata.name(letter, "UNNAMED").split()[0]
    warnings.warn(
        f"No installed font has {script} letters, so pictures show empty boxes for them. Install one, such as "
        "fonts-noto-cjk or fonts-noto-core on Debian and Ubuntu.",
        stacklevel=1,
    )
