import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from mmrel.apis.sources import find_sources
from mmrel.errors import MMRelError

RGB = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)


def read(inputs):
    """Each picture as RGB, by its name."""
    return {one.name: one.bgr[..., ::-1] for source in find_sources(inputs) for one in source.pictures()}


@given(seed=st.integers(0, 999), shape=st.sampled_from([(5, 7), (5, 7, 1), (5, 7, 3), (3, 3, 3), (5, 7, 4)]))
def test_an_array_of_any_type_is_read_as_its_file_is(tmp_path_factory, seed, shape):
    pixels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    Image.fromarray(pixels.squeeze()).save(file := tmp_path_factory.mktemp("image") / "a.png")
    forms = [pixels, pixels / 255, pixels.astype(np.float32), pixels.astype(int), pixels * np.uint16(257)]
    found = read([file, np.asfortranarray(pixels), *forms, Image.open(file)])
    assert list(found) == ["a.png", *(f"image{n}" for n in range(7))]
    assert all(np.array_equal(one, found["a.png"]) for one in found.values())


@pytest.mark.parametrize("name", ["photo.png", "photo.tif", "photo.webp"])
@pytest.mark.parametrize("form", [lambda image: image, lambda image: image.convert("RGB")])
def test_a_pil_image_is_turned_upright_once(tmp_path, name, form):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(RGB).save(tmp_path / name, exif=exif, lossless=True)
    image = form(Image.open(tmp_path / name))
    for found in read([image, image]).values():
        assert np.array_equal(found, np.rot90(RGB, -1))


@pytest.mark.parametrize(
    "given, cause",
    [
        (RGB.transpose(2, 0, 1), r"image0: has the shape \[3, 6, 8\].*transpose"),
        (RGB[:0], "has the shape"),
        (RGB / 127.5 - 1, "not clear what white is"),
        (RGB / 100, "not clear what white is"),
        (RGB * np.nan, "not clear what white is"),
        (torch.zeros(3, 6, 8), "A Tensor is no input"),
        (None, "A NoneType is no input"),
        ([], "holds no images"),
        (iter([RGB, "a.png"]), "Input 1 is no image"),
    ],
)
def test_what_is_no_image_is_named(given, cause):
    with pytest.raises(MMRelError, match=cause):
        read(given)


def test_batches_and_generators_are_taken_and_an_endless_one_is_read_as_needed(tmp_path):
    assert np.array_equal(list(read(np.stack([RGB, ~RGB])).values()), [RGB, ~RGB])
    endless = find_sources(RGB for _ in itertools.count())
    assert [source.name for source in itertools.islice(endless, 2)] == ["image0", "image1"]
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(RGB).save(tmp_path / name / "x.png")
    assert sorted(read(tmp_path.glob("*/x.png"))) == ["a/x.png", "b/x.png"]
