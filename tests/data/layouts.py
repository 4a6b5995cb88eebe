"""Small generated files in the official layouts of the data sets."""

import gzip
import itertools
import json
import tarfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from dgrepro.data.mnist import FILES
from dgrepro.data.sources import SOURCES
from dgrepro.data.terra import PARTS


def picture(path, seed=0, colour=(128, 128, 128), size=(20, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.RandomState(seed).randint(-20, 20, (*size[::-1], 3))
    Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8)).save(path)
    return path


def photos(name, folder=None, each=10, suffix=".jpg"):
    """Two classes, one red and one blue."""
    folder, seeds = folder or SOURCES[name].folder, itertools.count()
    for domain in SOURCES[name].unpacked:
        for label, colour in (("dog", (200, 40, 40)), ("bird", (40, 40, 200))):
            for number in range(each):
                picture(folder / domain / label / f"{number}{suffix}", next(seeds), colour)
    return folder


def celeba(rows=160):
    folder = SOURCES["celeba"].folder
    names = [f"Other_{n}" for n in range(36)] + ["Smiling", "No_Beard", "Wearing_Hat", "Wearing_Necktie"]
    values = np.random.RandomState(0).choice([-1, 1], (rows, 40))
    lines = [str(rows), " ".join(names) + " "]
    for number, row in enumerate(values):
        # Red shows No_Beard, and blue Wearing_Hat.
        picture(folder / "img_align_celeba" / f"{number:06}.jpg", number, 128 + 90 * row[[37, 0, 38]])
        lines.append(f"{number:06}.jpg " + " ".join(f"{value:2}" for value in row))
    (folder / "list_attr_celeba.txt").write_bytes("\r\n".join(lines).encode() + b"\r\n")


def dsprites(file, latents):
    """A square at each row's position, in the format of the file's suffix."""
    images = np.zeros((len(latents), 64, 64), np.uint8)
    for image, (*_, x, y) in zip(images, latents, strict=True):
        image[12 + y : 20 + y, 12 + x : 20 + x] = 1
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".npz":
        np.savez_compressed(file, imgs=images, latents_classes=latents, metadata=np.array({"a": "pickle"}))
    else:
        with h5py.File(file, "w") as arrays:
            arrays.create_dataset("imgs", data=images, compression="gzip")
            arrays["latents/classes"] = latents


def sprite_factors(orientations, positions):
    return np.array([(0, 0, 0, *rest) for rest in itertools.product(orientations, positions, positions)])


def shapes3d():
    """The floor's red channel shows the hue, and the wall's green channel the orientation."""
    factors = itertools.product(np.arange(10) / 10, [0, 0.5], [0], [1], [0], np.linspace(-30, 30, 15))
    labels = np.array(list(factors))
    images = np.zeros((len(labels), 64, 64, 3), np.uint8)
    images[:, 32:, :, 0] = 250 * labels[:, 0, None, None]
    images[:, :32, :, 1] = 4 * (labels[:, 5, None, None] + 30)
    SOURCES["3dshapes"].folder.mkdir(parents=True)
    with h5py.File(SOURCES["3dshapes"].folder / "3dshapes.h5", "w") as arrays:
        arrays["images"], arrays["labels"] = images, labels


def mnist(rows=150):
    """Every digit is a bar from the centre to the right."""
    images = np.zeros((rows, 28, 28), np.uint8)
    images[:, 13:15, 14:26] = 255
    digits = (np.arange(rows) % 10).astype(np.uint8)
    SOURCES["mnist"].folder.mkdir(parents=True)
    for name, array in zip(FILES, (images, digits) * 2, strict=True):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (SOURCES["mnist"].folder / name).write_bytes(gzip.compress(header + array.tobytes()))


def camera_traps(folder: Path):
    """Both archives. Each table has one image a location, showing a dog, a cat and a car."""
    raw, categories = folder / "raw", [{"id": i, "name": n} for i, n in enumerate(["dog", "cat", "car"])]
    (raw / "eccv_18_annotation_files").mkdir(parents=True)
    for part in PARTS:
        images = [
            {"id": f"{part}{place}", "location": place, "file_name": f"{part}{place}.jpg"}
            for place in (100, 38, 43, 46, 7)
        ]
        marks = [{"image_id": image["id"], "category_id": c} for image in images for c in (0, 0, 1, 2)]
        table = {"images": images, "annotations": marks, "categories": categories}
        (raw / "eccv_18_annotation_files" / f"{part}_annotations.json").write_text(json.dumps(table))
        for image in images:
            picture(raw / "eccv_18_all_images_sm" / image["file_name"])
    tops = "eccv_18_annotation_files", "eccv_18_all_images_sm"
    for file, top in zip(SOURCES["terra-incognita"].files, tops, strict=True):
        with tarfile.open(folder / file.name, "w:gz") as archive:
            archive.add(raw / top, top)


def weights(name="resnet18.a1_in1k", seed=0):
    """Random weights, in the file that the download would give."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    state = timm.create_model(name.partition(".")[0], zero_init_last=False).state_dict()
    SOURCES[name].folder.mkdir(parents=True, exist_ok=True)
    save_file(state, SOURCES[name].folder / f"{name}.safetensors")
    return state


def use_empty_folders(monkeypatch, tmp_path):
    monkeypatch.setenv("DGREPRO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DGREPRO_DATA", str(tmp_path / "data"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"
