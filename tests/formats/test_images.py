"""Image files as cameras, scanners and broken downloads leave them."""

import os

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

from mmrel.errors import MMRelError
from mmrel.formats.images import bgr_as_shown, read_header, read_image, read_pages
from tests.formats.test_users_files import box_of, marked, with_orientation


def noise():
    return Image.fromarray(np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8))


def grey(level, size=(8, 6)):
    return Image.new("RGB", size, (level,) * 3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_heic_photo_is_upright_like_the_same_jpeg(tmp_path, orientation):
    with Image.open(with_orientation(marked(), tmp_path / "a.jpg", orientation)) as jpeg:
        expected = np.asarray(ImageOps.exif_transpose(jpeg))
        assert box_of(bgr_as_shown(jpeg)) == box_of(expected)
        marked().save(tmp_path / "IMG_1.HEIC", exif=jpeg.getexif().tobytes())
    assert box_of(read_image(tmp_path / "IMG_1.HEIC")) == box_of(expected)
    assert read_header(tmp_path / "IMG_1.HEIC").size == expected.shape[1::-1]


def test_a_tiff_gives_its_pages_without_its_thumbnails(tmp_path):
    frames = [(grey(1, (4, 3)), 1), (grey(50), 0), (grey(2, (4, 3)), 1), (grey(200, (5, 9)), 2)]
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "scan.tif", new=True) as file:
        for image, subfile_type in frames:
            image.save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    pages = list(read_pages(tmp_path / "scan.tif"))
    assert [(page.shape, page.max()) for page in pages] == [((6, 8, 3), 50), ((9, 5, 3), 200)]
    assert read_header(tmp_path / "scan.tif") == ((8, 6), 1, 2, False)
    assert np.array_equal(read_image(tmp_path / "scan.tif"), pages[0])


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_a_tiff_that_ends_before_its_second_page_gives_the_first_and_then_an_error(tmp_path):
    grey(50).save(tmp_path / "one.tif")
    grey(50).save(tmp_path / "two.tif", save_all=True, append_images=[grey(200)])
    os.truncate(tmp_path / "two.tif", (tmp_path / "one.tif").stat().st_size)
    pages = read_pages(tmp_path / "two.tif")
    assert next(pages).max() == read_image(tmp_path / "two.tif").max() == 50
    with pytest.raises(MMRelError, match="damaged"):
        next(pages)


@pytest.mark.parametrize("kind, levels", [("MPO", [50]), ("GIF", [50, 200]), ("PNG", [50, 200])])
def test_an_animation_has_pages_and_a_phones_jpeg_has_one(tmp_path, kind, levels):
    grey(50).save(tmp_path / "a", kind, save_all=True, append_images=[grey(200)])
    assert [page.max() for page in read_pages(tmp_path / "a")] == levels
    assert read_header(tmp_path / "a").pages == len(levels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "tif"])
def test_a_file_that_is_cut_short_is_known_from_its_header_and_read_as_far_as_it_goes(tmp_path, suffix):
    noise().save(path := tmp_path / f"a.{suffix}")
    whole = read_image(path)
    with path.open("ab") as file:
        file.write(b"what a phone appends")
    assert not read_header(path).is_cut_short
    os.truncate(path, path.stat().st_size - 220)
    assert read_header(path).is_cut_short
    with pytest.warns(UserWarning, match="cut short"):
        assert np.array_equal(read_image(path)[20:60], whole[20:60])
    with pytest.raises(MMRelError, match="damaged"):
        list(read_pages(path))
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("suffix", ["webp", "avif", "heic"])
def test_a_cut_file_of_which_nothing_can_be_shown_is_refused_from_its_header(tmp_path, suffix):
    noise().save(path := tmp_path / f"a.{suffix}")
    assert read_header(path) == ((128, 96), 1, 1, False)
    os.truncate(path, path.stat().st_size - 200)
    with pytest.raises(MMRelError, match=rf"a\.{suffix}: .*damaged"):
        read_header(path)
