import io
import warnings

import numpy as np
import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image

from mmrel.visualization import fonts, study_report
from mmrel.visualization.canvas import WHITE, Canvas
from mmrel.visualization.explanation import Explanation, Found, write_explanation
from mmrel.visualization.visualizer import SceneGraphVisualizer


def write_font(path, letter):
    """Its one letter is a full square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in [(0, 800), (1000, 800), (1000, 0)]:
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder([".notdef", "square"])
    font.setupCharacterMap({ord(letter): "square"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable(dict(familyName=f"Test {path.stem}", styleName="Regular"))
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.fixture(scope="module")
def font_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fonts")
    (folder / "damaged.ttf").write_text("no font")
    return [str(folder / "damaged.ttf"), write_font(folder / "han.ttf", "犬"), write_font(folder / "hindi.ttf", "घ")]


@pytest.fixture
def installed(font_files, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: font_files)
    caches = fonts.fonts_of, fonts._installed_fonts
    for cache in caches:
        cache.cache_clear()
    yield font_files[1:]
    for cache in caches:
        cache.cache_clear()


def ink(text):
    canvas = Canvas(Image.new("RGB", (400, 80), WHITE), 5)
    canvas.write(text, np.array([0, 0, *canvas.text_size(text)]), WHITE, (0, 0, 0))
    return (np.asarray(canvas.image)[..., 0] < 128).sum()


def test_each_letter_is_drawn_with_a_font_that_has_it(installed):
    assert fonts.fonts_of("é犬घ") == (fonts.DEFAULT_FONT, *installed)
    assert ink("a犬घ") - ink("a") == pytest.approx(2 * 60 * 48, rel=0.03)


def test_a_script_that_no_font_has_is_named(installed):
    with pytest.warns(UserWarning, match="No installed font has HANGUL letters"):
        ink("개")


def test_plots_and_masks_have_the_letters_too(installed, tmp_path):
    sample = DetDataSample()
    sample.pred_instances = InstanceData(
        bboxes=torch.tensor([[5.0, 5, 40, 40]]),
        labels=torch.tensor([0]),
        scores=torch.ones(1),
        masks=torch.ones(1, 64, 64, dtype=torch.bool),
    )
    visualizer, rgb = SceneGraphVisualizer(), np.zeros((64, 64, 3), np.uint8)
    visualizer.dataset_meta = dict(classes=["犬"])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing from .*font")  # What matplotlib says as it draws an empty box.
        study_report._plot("犬 study", {"घ row": [{"F1": 0.5}]}, ["F1"]).savefig(io.BytesIO())
        write_explanation(rgb, Explanation([Found([1, 1, 9, 9], "犬", 0.9)], 0, {}, []), tmp_path)
        visualizer.add_datasample("", rgb, sample, out_file=str(tmp_path / "masks.png"))


def test_a_real_font_tells_han_letters_apart():
    if not any("CJK" in font for font in font_manager.findSystemFonts()):
        pytest.skip("no Noto CJK font is installed")
    assert 0 < ink("一") < ink("鬱") / 3
