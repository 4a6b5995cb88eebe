import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from dgrepro.data.cache import cached
from dgrepro.data.images import Images, list_images, read_image
from dgrepro.errors import UsageError
from tests.data import layouts

# Dark only in one corner, so that any turn or mirroring shows.
GREY = np.full((16, 16), 255, np.uint8)
GREY[:8, :8] = 85


@pytest.fixture(autouse=True)
def root(monkeypatch, tmp_path):
    return layouts.use_empty_folders(monkeypatch, tmp_path)


def transparent():
    """Black, but unseen, wherever `GREY` is white."""
    ink = np.where(GREY < 255, GREY, 0).astype(np.uint8)
    return Image.fromarray(np.dstack([ink, ink, ink, (255 * (GREY < 255)).astype(np.uint8)]))


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(GREY).rotate(90), {"exif": exif, "quality": 100}


VARIANTS = {
    "grey.png": lambda: (Image.fromarray(GREY), {}),
    "palette.gif": lambda: (Image.fromarray(GREY).convert("P"), {}),
    "rgba.png": lambda: (transparent(), {}),
    "palette-alpha.png": lambda: (transparent().quantize(), {}),
    "cmyk.jpg": lambda: (Image.fromarray(GREY).convert("CMYK"), {"quality": 100}),
    "16-bit.png": lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "16-bit.tif": lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "sideways.jpg": sideways,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_way_of_saving_an_image_gives_the_same_pixels(root, name):
    image, options = VARIANTS[name]()
    image.save(root / name, **options)
    assert np.abs(read_image(root / name, 16).astype(int) - GREY).max() <= 2
    assert read_image(root / name, 8).shape == (3, 8, 8)


def test_classes_are_matched_by_name_and_strays_are_passed_over(root):
    kept = ["a/café/1.JPG", "a/dog/1.png", "a/dog/more/2.jpeg", "b/ant/1.png", "b/cafe\u0301/1.Png"]
    for name in [*kept, "a/__MACOSX/dog/1.png", "a/dog/._1.png", "a/.ipynb_checkpoints/1.png"]:
        layouts.picture(root / name)
    for name in ("a/.DS_Store", "a/dog/Thumbs.db", "b/ant/notes.txt"):
        (root / name).write_text("stray")
    listing = list_images([root / "a", root / "b"])
    assert listing.files == [str(root / name) for name in kept]
    assert listing.classes == ("ant", "café", "dog")
    assert listing.y.tolist() == [1, 2, 2, 0, 1]
    assert listing.domain.tolist() == [0, 0, 0, 1, 1]


def test_a_domain_without_images_is_named(root):
    layouts.picture(root / "a" / "loose.png")
    with pytest.raises(UsageError, match="a has no images"):
        list_images([root / "a"])


@pytest.mark.parametrize("keep", [0, 10, 2000])
def test_an_unreadable_image_is_named_and_nothing_is_cached(root, keep):
    files = [layouts.picture(root / f"{n}.jpg", size=(128, 128)) for n in range(3)]
    files[1].write_bytes(files[1].read_bytes()[:keep])
    with pytest.raises(UsageError, match=r"Cannot read .*1\.jpg"):
        Images([str(file) for file in files], 8)[np.arange(3)]
    assert {path.suffix for path in root.glob("cache/pixels*")} <= {".lock"}


def test_a_benchmark_accepts_a_truncated_image_without_changing_the_rule_for_others(root):
    file = layouts.picture(root / "cut.jpg", size=(128, 128))
    file.write_bytes(file.read_bytes()[:2000])
    assert Images([str(file)], 8, cut_short=True)[np.array([0])].shape == (1, 3, 8, 8)
    with pytest.raises(UsageError, match="truncated"):
        Images([str(file)], 8)[np.array([0])]


def test_images_are_decoded_once_and_again_when_one_changes(root):
    files = [str(layouts.picture(root / f"{n}.png", n)) for n in range(70)]
    rows = np.array([69, 3, 3])
    assert np.array_equal(Images(files, 8)[rows], [read_image(files[row], 8) for row in rows])
    (pixels,) = root.glob("cache/pixels*.npy")
    written = pixels.stat().st_mtime_ns
    Images(files, 8)[rows]
    assert pixels.stat().st_mtime_ns == written
    layouts.picture(root / "3.png", colour=(0, 0, 0))
    assert Images(files, 8)[rows][1].max() < 30


def test_a_cache_file_that_was_cut_is_made_again(root):
    path = cached("squares", 50, lambda first: [np.arange(50) ** 2]).path
    path.write_bytes(path.read_bytes()[:-8])
    assert cached("squares", 50, lambda first: [np.arange(50) ** 2])[np.array([49])] == 49**2


@pytest.mark.parametrize("lost", [0, 5, 64 * 192 + 60])
def test_an_interrupted_cache_goes_on_from_its_last_whole_row(root, lost):
    images, starts = Images([str(layouts.picture(root / f"{n}.png", n)) for n in range(70)], 8), []

    def interrupted(first):
        yield next(images.decoded(first))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("some", 70, interrupted)
    partial = root / "cache" / "some.partial"
    os.truncate(partial, partial.stat().st_size - lost)
    stored = cached("some", 70, lambda first: starts.append(first) or images.decoded(first))
    assert starts == [{0: 64, 5: 63}.get(lost, 0)]
    assert np.array_equal(stored[np.arange(70)], images[np.arange(70)])


def test_of_two_processes_one_fills_the_cache_and_both_read_it(root):
    code = """
import os, sys, time, numpy as np
from dgrepro.data.cache import cached
def chunks(first):
    for _ in range(5):
        time.sleep(0.05)
        yield np.array([os.getpid()])
print(flush=True); input()
print(set(cached("makers", 5, chunks)[np.arange(5)].tolist()))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    first, second = (process.communicate()[0].strip() for process in processes)
    assert first == second
    assert first in [str({process.pid}) for process in processes]
