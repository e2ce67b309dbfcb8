"""Image files to pixels, class folders and IDX files to shards, and augmentation."""

import gzip
import io
import shutil
import struct

import numpy as np
import pytest
import safetensors.numpy
import webdataset
from pictures import class_folders, noise
from PIL import Image

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.transforms import images
from polyhead.data_pipeline.transforms.augmentation import Augmentation
from polyhead.launch.config import load_config


def prepared(folder, *overrides):
    Preparation(load_config(["experiment=vit", f"data.dir={folder}", *overrides]).data).run()
    return Dataset(folder)


def contents(data, split):
    classes = data.manifest.facts["classes"]
    return [
        (classes[label], bytes(pixels))
        for pack in data.splits[split]
        for label, pixels in zip(pack["label"].tokens, pack["image"].tolist(), strict=True)
    ]


def saved(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


@pytest.mark.parametrize("form", ["folder", "zip", "gztar"])
def test_class_folders_become_shards_with_every_image_once(tmp_path, form, caplog):
    written = class_folders(tmp_path / "in", 30)
    (tmp_path / "in" / "disc" / "older").mkdir()
    written[1][0].rename(tmp_path / "in" / "disc" / "older" / "A.PNG")
    for junk in ("disc/.DS_Store", "disc/._001.png", "ring/Thumbs.db", "README.md"):
        (tmp_path / "in" / junk).write_bytes(b"junk")
    source = tmp_path / "in" if form == "folder" else shutil.make_archive(tmp_path / "all", form, tmp_path, "in")
    data = prepared(tmp_path / "shards", f"data.train={source}")
    found = contents(data, "train") + contents(data, "valid")
    assert sorted(found) == sorted((label, pixels.tobytes()) for _, label, pixels in written)
    assert [label for label, _ in found] != sorted(label for label, _ in found)

    with (tmp_path / "shards" / "train-00000.tar").open("rb") as file:
        first = safetensors.numpy.load(next(webdataset.tariterators.tar_file_iterator(file))["data"])
    assert first["image"].reshape(-1, 28 * 28)[0].tobytes() == found[0][1]


def test_colour_and_other_sizes_are_fitted_and_an_evaluation_set_keeps_its_order(tmp_path):
    for number, label in enumerate(["10", "9", "train"]):
        (tmp_path / "in" / label).mkdir(parents=True)
        noise(number).save(tmp_path / "in" / label / "a.bmp")
    overrides = f"data.train={tmp_path / 'in'}", f"data.valid={tmp_path / 'in' / '9'}", f"data.test={tmp_path / 'in'}"
    data = prepared(tmp_path / "shards", *overrides, "data.image_size=[14,21]")
    assert data.manifest.facts["classes"] == ["9", "10", "train"]
    assert contents(data, "valid") == [("9", noise(1).resize((21, 14), Image.Resampling.BILINEAR).tobytes())]
    assert [label for label, _ in contents(data, "test")] == ["10", "9", "train"]


@pytest.mark.parametrize(
    ("files", "more", "message"),
    [
        ({"in/ring/bad.jpg": b"<html>"}, "", "in/ring/bad.jpg is no image"),
        ({"in/ring/bad.png": saved(noise(0), "PNG")[:900]}, "", "in/ring/bad.png is a damaged image"),
        ({"in/ring/bad.png": b""}, "", "in/ring/bad.png is empty"),
        ({"in/loose.png": saved(noise(0), "PNG")}, "", "loose.png lies beside the folders"),
        ({"other/cat/a.png": saved(noise(0), "PNG")}, "data.test=@/other", "a.png is of the class 'cat'"),
        ({"other/a.csv": b"a,b"}, "data.test=@/other", "data.test holds no images"),
        ({"o/train/a/1.png": b"", "o/val/a/1.png": b""}, "data.train=@/o", "splits and not classes"),
        ({}, "data.train=@/in/ring", "two classes or more, and has 'ring'"),
        ({}, "data.image_size=30", "no multiple of task.patch_size=7"),
    ],
)
def test_faulty_images_are_named_and_nothing_is_written(tmp_path, files, more, message):
    class_folders(tmp_path / "in", 8)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepared(tmp_path / "shards", f"data.train={tmp_path / 'in'}", *more.replace("@", str(tmp_path)).split())
    assert not (tmp_path / "shards").exists()


def test_idx_files_are_read_with_names_for_their_classes(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
    content = struct.pack(">4i", 2051, 5, 28, 28) + pixels.tobytes()
    (tmp_path / "a-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 5) + bytes([1, 0, 1, 1, 0]))
    overrides = f"data.train={tmp_path}/a-*", f"data.valid={tmp_path}/a-*", "data.class_names=[zero,one]"
    data = prepared(tmp_path / "shards", *overrides)
    assert data.manifest.facts["classes"] == ["zero", "one"]
    assert contents(data, "valid") == list(zip(["one", "zero", "one", "one", "zero"], map(bytes, pixels), strict=True))

    with pytest.raises(InputError, match="one IDX file of images and one of labels"):
        prepared(tmp_path / "other", f"data.train={tmp_path}/a-images-idx3-ubyte.gz")
    (tmp_path / "a-images-idx3-ubyte.gz").write_bytes(content[:-1])
    with pytest.raises(InputError, match="announces 3,920 values and has 3,919"):
        prepared(tmp_path / "other", *overrides)


def test_an_image_is_read_as_a_viewer_shows_it():
    image, turned = noise(0), Image.Exif()
    turned[0x0112] = 6
    assert np.array_equal(images.decode(saved(image, "PNG", exif=turned), ""), np.rot90(image, -1))
    grey = np.asarray(image)[:, :, 0]
    assert np.array_equal(images.decode(saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"), ""), grey)
    assert np.array_equal(images.decode(saved(Image.fromarray((grey / 255).astype(np.float32)), "TIFF"), ""), grey)
    assert np.array_equal(images.decode(saved(image.convert("CMYK"), "TIFF"), ""), image)
    assert np.array_equal(images.decode(saved(image.convert("P"), "GIF"), ""), image.convert("P").convert("RGB"))


def augmented(image, count=400, seed=0, **settings):
    return Augmentation(**settings).apply(np.repeat(image[None], count, 0), np.random.default_rng(seed))


def test_augmentation_is_off_by_default_and_follows_its_seed():
    image, every = np.asarray(noise(0)), {"crop": 0.5, "shift": 0.1, "flip": True, "erase": 0.5}
    assert (augmented(image, 3) == image).all()
    assert np.array_equal(augmented(image, 3, **every), augmented(image, 3, **every))
    assert not np.array_equal(augmented(image, 3, **every), augmented(image, 3, seed=1, **every))


def test_flips_mirror_half_and_shifts_reach_every_offset():
    image = np.asarray(noise(0))
    flipped = augmented(image, flip=True)
    mirrored = (flipped == image[:, ::-1]).all((1, 2, 3))
    assert 160 < mirrored.sum() < 240 and (flipped[~mirrored] == image).all()

    dot = np.zeros((20, 10, 1), np.uint8)
    dot[9, 4] = 1
    places = {tuple(np.argwhere(moved)[0, :2] - (9, 4)) for moved in augmented(dot, shift=0.1)}
    assert places == {(down, across) for down in range(-2, 3) for across in range(-1, 2)}


def test_crops_and_holes_have_the_stated_areas():
    rows, columns = np.indices((64, 64)) * 4
    crops = augmented(np.stack([rows, columns, rows], 2).astype(np.uint8), crop=0.3)
    areas = np.ptp(crops, (1, 2))[:, :2].prod(1, dtype=float) / 252**2
    assert 0.28 < areas.min() < 0.35 and areas.max() > 0.95 and areas.mean() == pytest.approx(0.65, abs=0.03)

    holes = augmented(np.zeros((64, 64, 3), np.uint8), erase=0.25).any(3).mean((1, 2))
    assert 70 < (holes > 0).sum() < 130 and holes[holes > 0].min() > 0.015 and holes.max() < 0.36
