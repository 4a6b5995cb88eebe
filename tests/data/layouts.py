"""Small generated files in the official layouts of the data sets."""

import gzip
import io
import itertools
import json
import tarfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageDraw

from dgrepro.data.mnist import FILES
from dgrepro.data.sources import SOURCES

TERRA_PARTS = "train", "cis_val", "cis_test", "trans_val", "trans_test"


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
    names = [f"Other_{n}" for n in range(35)]
    names += ["Male", "Smiling", "No_Beard", "Wearing_Hat", "Wearing_Necktie"]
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
    for part in TERRA_PARTS:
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


def chars74k(folder=None, classes=3, each=5, fonts=10):
    """Class n is an outline with n bars across it, small and off centre wherever it is drawn on white."""
    folder = folder or SOURCES["chars74k"].folder
    kinds = (each, 5, (40, 64), "teal"), (each, 3, (160, 120), "white"), (fonts, 5, (128, 128), "white")
    for place, (count, digits, canvas, ground) in zip(SOURCES["chars74k"].unpacked, kinds, strict=True):
        for label, number in itertools.product(range(1, classes + 1), range(1, count + 1)):
            image = Image.new("RGB", canvas, ground)
            pen, left = ImageDraw.Draw(image), 2 + number % 12
            pen.rectangle((left, 8, left + 23, 55), outline="black", width=3)
            for height in np.linspace(8, 55, label + 2)[1:-1]:
                pen.line((left, height, left + 23, height), "black", 2)
            (folder / place / f"Sample{label:03}").mkdir(parents=True, exist_ok=True)
            image.save(folder / place / f"Sample{label:03}" / f"img{label:03}-{number:0{digits}}.png")
    return folder


def xray(number, positive, size):
    """Brighter from top to bottom. On the left, a top band shows the class; on the right, the number."""
    width, height = size
    pixels = np.repeat(np.linspace(0, 255, height).round().astype(np.uint8)[:, None], width, axis=1)
    pixels[: height // 4, : width // 2] = 255 * positive
    pixels[: height // 4, width // 2 :] = 8 * number % 256
    return Image.fromarray(pixels)


def dicom(path, image):
    """A JPEG inside a DICOM file, as RSNA's are."""
    import pydicom

    jpeg, scan = io.BytesIO(), pydicom.Dataset()
    image.save(jpeg, "JPEG", quality=95)
    scan.file_meta = pydicom.dataset.FileMetaDataset()
    scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    scan.Columns, scan.Rows = image.size
    scan.SamplesPerPixel, scan.PhotometricInterpretation, scan.PixelRepresentation = 1, "MONOCHROME2", 0
    scan.BitsAllocated, scan.BitsStored, scan.HighBit = 8, 8, 7
    scan.PixelData = pydicom.encaps.encapsulate([jpeg.getvalue()])
    scan.save_as(path, enforce_file_format=True)


def _table(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path.parent


def nih(folder=None, each=14, size=(64, 64)):
    folder = folder or SOURCES["nih"].folder
    (folder / "images").mkdir(parents=True)
    lines = ["Image Index,Finding Labels,Follow-up #,Patient ID,View Position,OriginalImage[Width,Height]"]
    for n in range(2 * each):
        findings = ("No Finding", "Pneumonia", "Mass|Pneumothorax", "Edema|Pneumonia")[n % 4]
        lines.append(f"{n:08}_000.png,{findings},0,{n},{'PA' if n % 3 else 'AP'},2500,2048")
        # A few of the real files have four channels.
        xray(n, n % 2, size).convert("L" if n % 5 else "RGBA").save(folder / "images" / f"{n:08}_000.png")
    return _table(folder / "Data_Entry_2017_v2020.csv", lines)


def chexpert(folder=None, each=14, size=(78, 64)):
    """The lines that must be skipped have no image."""
    folder = folder or SOURCES["chexpert"].folder
    lines = ["Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Edema,Pneumonia"]
    usable = "Frontal,AP,1.0,,", "Frontal,AP,,,1.0", "Frontal,PA,,1.0,0.0", "Frontal,PA,,-1.0,1.0"
    skipped = "Lateral,,,,1.0", "Frontal,LL,1.0,,", "Frontal,AP,,,-1.0", "Frontal,AP,,1.0,"
    for n in range(2 * each):
        study = f"train/patient{n:05}/study1"
        lines.append(f"CheXpert-v1.0-small/{study}/view1_frontal.jpg,Female,60,{usable[n % 4]}")
        lines.append(f"CheXpert-v1.0-small/{study}/view2_other.jpg,Female,60,{skipped[n % 4]}")
        (folder / study).mkdir(parents=True)
        xray(n, n % 2, size).save(folder / study / "view1_frontal.jpg", quality=95)
    return _table(folder / "train.csv", lines)


def rsna(folder=None, each=14, size=(64, 64)):
    folder = folder or SOURCES["rsna"].folder
    (folder / "stage_2_train_images").mkdir(parents=True)
    lines = ["patientId,x,y,width,height,Target"]
    for n in range(2 * each):
        patient = f"{n:08x}-14fd-4e49-80ba-000000000000"
        lines += [f"{patient},{x}.0,9.0,5.0,5.0,1" for x in (2, 30)] if n % 2 else [f"{patient},,,,,0"]
        dicom(folder / "stage_2_train_images" / f"{patient}.dcm", xray(n, n % 2, size))
    return _table(folder / "stage_2_train_labels.csv", lines)


def chest_xrays(each=14):
    """All three collections, with `each` images a class: enough for the option `rows=8 * (each // 7)`."""
    return [write(each=each) for write in (rsna, chexpert, nih)]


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


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
