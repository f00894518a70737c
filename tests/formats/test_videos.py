import shutil
import subprocess
import wave

import av
import cv2
import numpy as np
import pytest

from mmrel.errors import MMRelError
from mmrel.formats.video_writer import VideoWriter
from mmrel.formats.videos import read_video

SOURCE = "-f lavfi -i testsrc=size=96x64:rate=10:duration=4"
VARIABLE = f"{SOURCE} -vf select='lt(n,10)+not(mod(n,5))' -vsync vfr -c:v mpeg4"
# The arguments that make each file with ffmpeg, and its number of frames.
FROM_FFMPEG = {
    "index first.mp4": (f"{SOURCE} -c:v mpeg4 -movflags +faststart", 40),
    "fragments.mp4": (f"{SOURCE} -c:v mpeg4 -movflags frag_keyframe+empty_moov", 40),
    "edit list.mp4": (f"{SOURCE} -c:v mpeg4 -output_ts_offset -1.4 -movflags +faststart", 26),
    "variable rate.mp4": (f"{VARIABLE} -movflags +faststart", 16),
    "variable rate.mkv": (VARIABLE, 16),
    "variable rate.avi": (VARIABLE, 16),
    "longer sound.mkv": (f"{SOURCE} -f lavfi -i sine=duration=7 -c:v mjpeg -c:a mp2 -b:a 32k", 40),
    "live.mkv": (f"{SOURCE} -c:v mpeg4 -live 1", 40),
    "reordered.avi": (f"{SOURCE} -c:v libx264 -bf 3", 40),
    "phone.mov": (f"{VARIABLE} -c:v libx264 -bf 3 -pix_fmt yuv420p -movflags +faststart", 16),
    "plain.wmv": (SOURCE, 40),
    "mpeg1.mpg": (f"{SOURCE} -r 25", 100),
    "mpeg2.mpg": (f"{SOURCE} -r 25 -f vob", 100),
    "television.mpg": (f"{SOURCE} -f mpegts", 40),
}


def made_by_ffmpeg(folder, name):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", *FROM_FFMPEG[name][0].split(), folder / name], check=True)
    return folder / name


def frames_before_the_error(path):
    frames = []
    with pytest.raises(MMRelError, match="is cut short or damaged") as error:
        for frame in read_video(path):
            frames.append(frame)
    assert f"only {len(frames)} frames" in str(error.value)
    return len(frames)


def check_whole_and_cut(path, count):
    content = path.read_bytes()
    for trailer in (b"", b"what a phone appends"):
        path.write_bytes(content + trailer)
        assert len(list(read_video(path))) == count
    path.write_bytes(content[: len(content) * 7 // 10])
    assert 0 < frames_before_the_error(path) < count
    return content


@pytest.mark.parametrize("name", ["clip.avi", "clip.mkv"])
def test_a_cut_or_unfinished_file_gives_its_frames_and_then_an_error(tmp_path, name):
    video = cv2.VideoWriter(str(tmp_path / name), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    for frame in np.random.default_rng(0).integers(256, size=(20, 48, 64, 3), dtype=np.uint8):
        video.write(frame)
    video.release()
    content = check_whole_and_cut(tmp_path / name, 20)
    (tmp_path / name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert 0 < frames_before_the_error(tmp_path / name) < 20


@pytest.mark.parametrize("name", FROM_FFMPEG)
def test_whole_files_of_any_kind_raise_no_alarm_and_cut_ones_do(tmp_path, name):
    check_whole_and_cut(made_by_ffmpeg(tmp_path, name), FROM_FFMPEG[name][1])


@pytest.mark.parametrize("name", ["variable rate.mkv", "phone.mov", "reordered.avi"])
def test_frames_keep_their_own_times(tmp_path, name):
    seconds = [frame.seconds for frame in read_video(made_by_ffmpeg(tmp_path, name))]
    is_variable = FROM_FFMPEG[name][1] == 16
    assert seconds == pytest.approx([n / 10 for n in range(40) if n < 10 or n % 5 == 0 or not is_variable])


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write such a file")
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_video_is_turned_and_mirrored_as_it_says(tmp_path, turns, is_mirrored):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:16, :16] = 255
    with av.open(str(tmp_path / "phone.mov"), "w") as video:
        stream = video.add_stream("mpeg4", width=48, height=32)
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)  # Anticlockwise, and then mirrored.
        video.mux(stream.encode(av.VideoFrame.from_ndarray(stored)) + stream.encode())
    (frame,) = read_video(tmp_path / "phone.mov")
    expected = np.rot90(stored, turns)
    assert np.array_equal(frame.bgr > 128, (np.fliplr(expected) if is_mirrored else expected) > 128)


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = tmp_path / "titled.mov"
    with av.open(str(path), "w") as video:
        video.metadata["title"] = "Cafe"
        stream = video.add_stream("mpeg4", width=48, height=32)
        stream.metadata["handler_name"] = "Cafe"
        video.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 48, 3), np.uint8))) + stream.encode())
    assert b"Cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert len(list(read_video(path))) == 1


def test_a_written_video_keeps_colours_and_times_and_plays_before_it_is_closed(tmp_path):
    times, video = [0, 0.1, 0.15, 1, 2.5, 2.6, 5], VideoWriter(tmp_path / "clip.mp4")
    for seconds in times:
        video.write(np.full((33, 47, 3), (200, 40, 90), np.uint8), seconds, duration=0.5)
    assert [frame.seconds for frame in read_video(tmp_path / "clip.mp4")] == pytest.approx(times[:-1])
    video.close()
    frames = list(read_video(tmp_path / "clip.mp4"))
    assert [frame.seconds for frame in frames] == pytest.approx(times)
    assert frames[-1].bgr.shape == (34, 48, 3) and np.abs(frames[-1].bgr - np.array([90, 40, 200])).max() <= 3


def test_a_file_with_only_sound_is_named(tmp_path):
    with wave.open(str(tmp_path / "talk.avi"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(800))
    with pytest.raises(MMRelError, match=r"talk\.avi: cannot be read as a video: it has no pictures"):
        next(read_video(tmp_path / "talk.avi"))


def test_reading_goes_on_after_damaged_frames(tmp_path):
    path = made_by_ffmpeg(tmp_path, "index first.mp4")
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 3000] = bytes(3000)
    path.write_bytes(content)
    assert 30 <= frames_before_the_error(path) < 40
