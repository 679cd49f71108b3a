"""Image folders and MNIST's files: what is read from them, and what is said when they are bad."""

import struct

import numpy as np
import pytest
from PIL import Image
from support import AMPSCOPE, TRAINER, report, run
from support.trainer import assert_identical, losses_in, needs_trainer, train

pytestmark = [pytest.mark.alone, needs_trainer]

RESNET = "--model resnet18 --image-size 32 --opt-level O0"
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def save_jpeg(path, pixels, mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(path, "JPEG", quality=95, **options)
    return path


def noise(side):
    return np.random.default_rng(0).integers(0, 256, (side, side, 3))


def write_mnist(folder):
    """Each digit is a bright row in noise."""
    labels = np.arange(50, dtype=np.uint8) % 10
    images = np.random.default_rng(0).integers(0, 60, (50, 28, 28), dtype=np.uint8)
    images[np.arange(50), 2 * labels + 4] = 255
    (folder / IMAGES).write_bytes(struct.pack(">4I", 0x803, 50, 28, 28) + images.tobytes())
    (folder / LABELS).write_bytes(struct.pack(">2I", 0x801, 50) + labels.tobytes())
    return images, labels


def test_resnet18_learns_a_folder_whose_pixels_are_those_of_pillow(tmp_path):
    """Each image has one colour above and another below, which any crop and mirroring keep."""
    kinds = {"a/x.jpg": "RGB", "b/deeper/y.JPEG": "L", "c/z.jpeg": "CMYK"}
    colours = []
    for index, (name, mode) in enumerate(kinds.items()):
        pixels = np.empty((96, 100 + 30 * index, 3))
        pixels[:48], pixels[48:] = np.roll([220, 90, 10], index), np.roll([0, 30, 160], index)
        path = save_jpeg(tmp_path / name, pixels, mode, progressive=index == 1)
        colours.append(np.asarray(Image.open(path).convert("RGB"))[[0, -1], 0])
    (tmp_path / "a" / "._x.jpg").write_text("left by an archiver")
    (tmp_path / "a" / "notes.txt").write_text("no image")

    saved, output = train(f"{RESNET} --data {tmp_path} --workers 2 --steps 6 --batch-size 12 --log-every 1")
    assert set(saved["target/0"]) == {0, 1, 2}
    for image, label in zip(saved["input/0"], saved["target/0"]):
        corners = 255 * (image[:, [0, -1], 0].T * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406])
        assert np.abs(corners - colours[label]).max() < 2
    losses = losses_in(output)
    assert losses[-1] < 0.2 * losses[0]


def test_the_small_cnn_learns_idx_files_alike_with_any_number_of_workers(tmp_path):
    images, labels = write_mnist(tmp_path)
    flags = f"--model mnist --data {tmp_path} --opt-level O0 --steps 40 --log-every 1"
    saved, output = train(f"{flags} --workers 3")
    for image, label in zip(saved["input/0"], saved["target/0"]):
        [[index]] = np.nonzero((images == np.rint(255 * (image * 0.3081 + 0.1307))).all(axis=(1, 2)))
        assert label == labels[index]
    losses = losses_in(output)
    assert losses[-1] < 0.2 * losses[0]
    assert_identical(saved, train(flags)[0])


def test_with_too_few_workers_the_report_names_data_loading(tmp_path):
    """Decoding these takes several times as long as learning from their thumbnails."""
    save_jpeg(tmp_path / "photos" / "a" / "large.jpg", noise(2000), progressive=True)
    flags = f"{RESNET} --data {tmp_path / 'photos'} --workers 1 --batch-size 2 --steps 4 --device cpu"
    run(AMPSCOPE, "record", "-o", tmp_path / "run.db", "--", TRAINER, *flags.split())
    first = report(tmp_path / "run.db")["findings"][0]
    assert (first["id"], first["phase"]) == ("slow_input", "data")
    assert "workers" in first["advice"]


@pytest.mark.parametrize(
    ("kept", "flags", "cause"), [(0.5, "--workers 2 --nproc 2", "Premature end"), (0, "", "Empty input")]
)
def test_an_unreadable_image_is_named(tmp_path, kept, flags, cause):
    path = save_jpeg(tmp_path / "cats" / "cut.jpg", noise(64))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    result = run(TRAINER, *f"{RESNET} {flags}".split(), "--data", tmp_path, expect=2)
    assert f"cannot read the image {path}: {cause}" in result.stderr


def test_a_cut_off_idx_file_is_named_once(tmp_path):
    write_mnist(tmp_path)
    (tmp_path / IMAGES).write_bytes((tmp_path / IMAGES).read_bytes()[:1016])
    result = run(TRAINER, "--nproc", 2, "--model", "mnist", "--data", tmp_path, expect=2)
    assert (
        result.stderr.count(f"{tmp_path / IMAGES} is cut off: its header promises 39200 bytes, and 1000") == 1
    )
