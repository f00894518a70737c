"""A video in index.html, in Chromium."""

import numpy as np
from PIL import Image

from mmrel.apis import predict
from mmrel.formats.videos import read_video
from tests.chromium import HOSTILE
from tests.squares import Squares, write_squares


def test_the_video_plays_and_a_click_on_an_interval_goes_there(context, tmp_path, monkeypatch):
    monkeypatch.setattr(Squares, "classes", ("red", HOSTILE))
    monkeypatch.setattr("mmrel.apis.scene_graphs.load_checkpoint", lambda *_, **__: Squares())
    clip = write_squares(tmp_path / "50% #1 é?.mp4", np.arange(12) / 3, touching=(1.2, 3))
    Image.fromarray(next(read_video(clip)).bgr[..., ::-1]).save(tmp_path / "photo.png")
    predict(tmp_path, tmp_path / "out")

    page = context.new_page()
    page.goto((tmp_path / "out" / "index.html").as_uri())
    assert page.is_visible("#picture") and not page.is_visible("#player")
    page.select_option("#predicate-filter", "touch")
    page.wait_for_function("$('player').readyState >= 2")
    assert page.is_visible("#player") and not page.is_visible("#picture")
    assert page.evaluate("[$('player').duration, $('player').videoWidth]") == [4, 1000]
    assert page.locator("#rows .words").all_text_contents() == [f"red 1 touch {HOSTILE} 2"]
    assert "from 1.3 s to 3 s" in page.get_attribute(".bar", "title") and not page.locator("#rows .now").count()

    page.click(".bar")
    page.wait_for_selector("#rows .now")
    assert 4 / 3 <= page.evaluate("$('player').currentTime") < 1.34
    bar, playhead = (page.locator(one).bounding_box() for one in (".bar", "#playhead"))
    assert abs(bar["x"] - playhead["x"]) < 3
    page.evaluate("$('player').muted = true, $('player').playbackRate = 4, $('player').play()")
    page.wait_for_selector("#rows .now", state="detached")

    page.fill("#threshold", "0.95")
    assert not page.locator(".bar").count() and page.title() == "Scene graphs"
