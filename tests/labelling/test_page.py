"""The labelling page, in Chromium. What counts is what training reads afterwards."""

import errno
import os
import threading
from urllib.parse import urlsplit

import pytest

from tests.chromium import HOSTILE
from tests.labelling.browsing import drag, open_page, point, press, rows, saved
from tests.labelling.helpers import HAT, HORSE, PERSON, trained_on


class FixedGuesses:
    """In place of a model: a person who rides and feeds a horse, and a doubtful hat. `shift` moves the boxes."""

    is_loading = False

    def __init__(self, shift=0):
        found = [("person", PERSON, 0.9), ("horse", HORSE, 0.8), ("hat", HAT, 0.2)]
        self.boxes = [dict(key=n, name=n, corners=[v + shift for v in box], score=score) for n, box, score in found]
        self.may_answer = threading.Event()
        self.may_answer.set()

    def suggest(self, *_):
        self.may_answer.wait(60)
        found = [("ride", "horse", 0.7), ("feed", "horse", 0.6), ("wear", "hat", 0.1)]
        triplets = [dict(subject="person", predicate=p, object=o, score=score) for p, o, score in found]
        return dict(boxes=self.boxes, triplets=triplets, detects=True)


def near(boxes):
    return [(name, pytest.approx(corners, abs=0.5)) for name, corners in boxes]


def test_boxes_and_triplets_with_the_mouse(context, serve, folder):
    page = open_page(context, serve(folder))
    assert (page.text_content("#image-name"), page.text_content("#progress")) == ("c.jpg", "2 of 3 done")
    drag(page, (60, 90), (10, 10))
    page.keyboard.type("per\n")
    page.mouse.move(*point(page, 30, 30))
    page.mouse.wheel(0, -200)
    page.wait_for_function("() => picture.viewport.zoom > 1")
    drag(page, (20, 20), (40, 40))  # Inside the other, and zoomed in.
    page.keyboard.type(HOSTILE + "\n")
    press(page, "0")

    page.click("#boxes li >> nth=1")
    drag(page, (30, 30), (130, 35))
    drag(page, (140, 45), (250, 70))  # A corner's handle, to beyond the image.
    page.keyboard.down("Shift")
    page.mouse.click(*point(page, 30, 70))
    page.keyboard.up("Shift")
    page.keyboard.type("RIDE\n")
    page.click("[data-command=done]")
    boxes, triplets = trained_on(saved(page, folder))["c.jpg"]
    assert boxes == near([("person", PERSON), (HOSTILE, (120, 25, 200, 70))])
    assert triplets == [(HOSTILE, "ride", "person")]
    assert page.title() == "photos · mmrel label" and "All images are done" in page.text_content("#message")


def test_everything_by_keyboard_and_undone_step_by_step(context, serve, folder):
    before = trained_on(folder)
    page = open_page(context, serve(folder), "a.jpg")
    page.keyboard.type("bsaddle\n")
    press(page, "Shift+ArrowRight", "Control+Shift+ArrowDown")
    page.keyboard.type("rho\nlie on\n")  # From the saddle to the horse.
    page.keyboard.type("xecarry\noper\n")
    press(page, "ArrowUp", "Delete", "Delete")
    boxes, triplets = trained_on(saved(page, folder))["a.jpg"]
    assert boxes[2:] == near([("saddle", (90.5, 49.5, 111.5, 71.5))]) and triplets == [("horse", "carry", "person")]

    press(page, "ArrowRight", *["Control+z"] * 8)
    assert trained_on(saved(page, folder)) == before and page.text_content("#image-name") == "a.jpg"
    press(page, *["Control+Shift+z"] * 8)
    assert trained_on(saved(page, folder))["a.jpg"] == (boxes, triplets)

    page.reload()
    page.wait_for_selector("#boxes li")
    press(page, "h")
    page.wait_for_selector("#picker-choices li")
    press(page, "ArrowUp", "Enter")  # The oldest.
    assert trained_on(saved(page, folder)) == before


def test_a_double_click_deletes_one_thing(context, serve, folder):
    page = open_page(context, serve(folder, FixedGuesses()))
    page.dblclick("#suggestions .delete")
    assert rows(page, "suggestions") == ["person feed horse", "person", "horse"]
    page.dblclick("#suggestions .accept")
    page.dblclick("#triplets .delete")
    assert rows(page, "boxes") == ["person", "horse"]
    page.dblclick("#boxes .delete")
    assert rows(page, "boxes") == ["horse"]


def test_suggestions_are_stored_only_when_accepted_and_stay_rejected(context, serve, folder):
    before = (folder / "train.json").read_bytes()
    page = open_page(context, serve(folder, FixedGuesses()))
    page.wait_for_selector("#suggestions li")
    page.fill("#threshold", "0.05")
    assert len(rows(page, "suggestions")) == 6 and not rows(page, "boxes")
    assert (saved(page, folder) / "train.json").read_bytes() == before

    page.fill("#threshold", "0.3")
    page.click("#suggestions li:has-text('feed')")
    press(page, "Delete", "Shift+A", "d", "]", "]")
    assert trained_on(saved(page, folder))["c.jpg"] == trained_on(folder)["a.jpg"]

    page = open_page(context, serve(folder, FixedGuesses(shift=3)), "c.jpg")  # As after retraining.
    page.fill("#threshold", "0.05")
    page.wait_for_selector("#suggestions li")
    assert rows(page, "suggestions") == ["person wear hat", "hat"]
    dashes = page.locator(".box > :last-child").evaluate_all(
        "all => all.map(one => getComputedStyle(one).strokeDasharray)"
    )
    assert [dash == "none" for dash in dashes] == [True, True, False]
    page.click("summary")
    page.click("#rejected button")
    assert "person feed horse" in rows(page, "suggestions")


def test_a_slow_model_holds_nothing_up(context, serve, folder):
    model = FixedGuesses()
    model.may_answer.clear()
    page = open_page(context, serve(folder, model))
    page.keyboard.type("bhat\n" * 8 + "d")
    assert trained_on(saved(page, folder))["c.jpg"][0] and not rows(page, "suggestions")
    model.may_answer.set()
    page.wait_for_selector("#suggestions li")


def test_two_tabs_on_one_image_keep_both_edits_or_say_that_they_clash(context, serve, folder):
    url = serve(folder)
    first, second = (open_page(context, url, "b.jpg") for _ in range(2))
    for page, name in ((first, "cat"), (second, "dog")):
        page.evaluate("() => { window.onfocus = null; }")  # So that it does not learn of the other's edit in time.
        page.keyboard.type(f"b{name}\n")
        saved(page, folder)
    assert rows(second, "boxes") == ["hat", "cat", "dog"] and "Both changes" in second.text_content("#message")

    for page, name in ((second, "cap"), (first, "helmet")):
        page.dblclick("#boxes li")
        page.keyboard.type(name + "\n")
        saved(page, folder)
    assert rows(first, "boxes") == ["cap", "cat", "dog"] and "clashes" in first.text_content("#message")
    press(first, "Control+z")
    assert [name for name, _ in trained_on(saved(first, folder))["b.jpg"][0]] == ["helmet", "cat"]


def test_a_full_disk_shows_at_once(context, serve, folder, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    page = open_page(context, serve(folder))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        page.keyboard.type("bhat\nd")
        page.wait_for_selector("#failure:has-text('No space left')")
        assert page.text_content("#saving") == "Not saved" and "c.jpg" not in trained_on(folder)
    assert "c.jpg" in trained_on(saved(page, folder))


def test_edits_made_while_the_server_is_dead_are_saved_when_it_is_back(context, command, folder):
    process, url = command(folder)
    page = open_page(context, url)
    page.keyboard.type("bhat\n")
    saved(page, folder)
    process.kill()
    process.wait()
    page.keyboard.type("bhorse\nd")
    page.wait_for_selector("#failure:has-text('does not answer')")
    assert command(folder, urlsplit(url).port)[1] == url
    assert [name for name, _ in trained_on(saved(page, folder))["c.jpg"][0]] == ["hat", "horse"]
