import gzip
import pickle
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import nas
import tuner
from nas.data.prepare import new_inputs
from tuner.runner.capture.payload import SharedPayload
from tuner.runner.capture.serializer import Serializer

X = np.random.default_rng(0).integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
Y = np.arange(30) % 3
NAMES = ["bird", "cat", "dog"]
PLANES = X.transpose(0, 3, 1, 2).reshape(30, -1)


def assert_holds(data, x=X, labels=np.array(NAMES)[Y], tested=0):  # noqa: B008
    """Every example comes out once, with its own label."""
    found = [
        (
            np.round(image * (1 if image.dtype == np.uint8 else 255)).astype(np.uint8).tobytes(),
            data.schema.classes[label],
        )
        for split in (data.train, data.validation, data.test)
        if split
        for image, label in zip(*split)
    ]
    assert sorted(found) == sorted(zip((image.tobytes() for image in x), labels.tolist()))
    assert (len(data.test.y) if data.test else 0) == tested


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    ("files", "key", "meta"),
    [(("data_batch_1", "test_batch"), "labels", "batches.meta"), (("train", "test"), "fine_labels", "meta")],
)
def test_cifar_python(tmp_path, protocol, files, key, meta):
    (folder := tmp_path / "cifar-py").mkdir()
    for name, rows in zip(files, (slice(24), slice(24, None))):
        (folder / name).write_bytes(pickle.dumps({b"data": PLANES[rows], key.encode(): Y[rows].tolist()}, protocol))
    (folder / meta).write_bytes(pickle.dumps({key[:-1] + "_names": [name.encode() for name in NAMES]}, protocol))
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    for source in (folder, tmp_path, tmp_path / "cifar.tar.gz"):
        assert_holds(nas.load_data(source), tested=6)


def test_cifar_as_python_2_wrote_it(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x1eM\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    ) + struct.pack("<I", PLANES.size)
    labels = b"".join(b"K" + bytes([label]) for label in Y)
    content = b"\x80\x02}(U\x04data" + array + PLANES.tobytes() + b"tbU\x06labels](" + labels + b"eu."
    (tmp_path / "data_batch_1").write_bytes(content)
    assert_holds(nas.load_data(tmp_path), labels=Y)


def test_a_pickle_never_runs(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": MakesAFile()}))
    np.savez(tmp_path / "objects.npz", x=np.array([MakesAFile()]), y=Y)
    with pytest.raises(nas.DataError, match=r"data_batch_1.*only plain data"):
        nas.load_data(tmp_path)
    with pytest.raises(nas.DataError, match=r"objects\.npz"):
        nas.load_data(tmp_path / "objects.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "meta", "labels"),
    [("data_batch_1.bin", "batches.meta.txt", [Y]), ("train.bin", "fine_label_names.txt", [0 * Y, Y])],
)
def test_cifar_binary(tmp_path, name, meta, labels):
    content = np.column_stack([*labels, PLANES]).astype(np.uint8).tobytes()
    (tmp_path / name).write_bytes(content)
    (tmp_path / meta).write_text("\n".join(NAMES) + "\n\n")
    assert_holds(nas.load_data(tmp_path))
    (tmp_path / name).write_bytes(content[:-1])
    with pytest.raises(nas.DataError, match="cut short"):
        nas.load_data(tmp_path)


def test_idx(tmp_path):
    def idx(array):
        return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()

    grey = X[..., 0]
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(grey[:24])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y[:24])))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(grey[24:]))
    with pytest.raises(nas.DataError, match="has no labels"):
        nas.load_data(tmp_path)
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(Y[24:]))
    assert_holds(nas.load_data(tmp_path), grey, Y, tested=6)


def test_image_folders(tmp_path):
    for i, (image, label) in enumerate(zip(X, Y)):
        (folder := tmp_path / ("train" if i < 24 else "test") / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i}.png")
        (folder / ".DS_Store").touch()
        (folder / "Thumbs.db").touch()
    assert_holds(nas.load_data(tmp_path), tested=6)
    Image.new("L", (50, 20)).save(tmp_path / "train/cat/other.jpg")
    Image.fromarray(np.full((9, 9), 128 * 257, np.uint16)).save(tmp_path / "test/cat/deep.png")
    data = nas.load_data(tmp_path, image_size=16)
    assert data.schema.input_shape == (3, 16, 16) and (data.test.x == 128).all(axis=(1, 2, 3)).sum() == 1
    (tmp_path / "train/dog/broken.png").write_text("not an image")
    with pytest.raises(nas.DataError, match=r"broken\.png"):
        nas.load_data(tmp_path)


def test_npz(tmp_path):
    np.savez(tmp_path / "train.npz", x=X[:24], y=Y[:24], classes=NAMES)
    np.savez(tmp_path / "test.npz", x=X[24:], y=Y[24:])
    assert_holds(nas.load_data(tmp_path), tested=6)
    np.savez(tmp_path / "keras.npz", x_train=X[:24], y_train=Y[:24, None], x_test=X[24:], y_test=Y[24:, None])
    assert_holds(nas.load_data(tmp_path / "keras.npz"), labels=Y, tested=6)


@pytest.mark.parametrize("x", [X, X / 255, X.astype(float), X.astype(int), X.transpose(0, 3, 1, 2), torch.tensor(X)])
@pytest.mark.parametrize("y", [Y, Y.astype(float), np.eye(3)[Y], Y.tolist()])
def test_arrays(x, y):
    assert_holds(nas.load_data((x, y)), labels=Y)


def test_datasets():
    tensors = torch.utils.data.TensorDataset(torch.tensor(X).permute(0, 3, 1, 2) / 255, torch.tensor(Y))
    assert_holds(nas.load_data(tensors), labels=Y)
    assert_holds(nas.load_data([(Image.fromarray(image), NAMES[label]) for image, label in zip(X, Y)]))


def test_splits_are_disjoint_balanced_and_repeatable():
    x, y = np.arange(1000.0), np.repeat([5, 9], [800, 200])
    data = nas.load_data((x, y), limit=500, test=0.1)
    splits = (data.train, data.validation, data.test)
    assert [len(split.y) for split in splits] == [350, 100, 50]
    assert len(np.unique(np.concatenate([split.x for split in splits]))) == 500
    assert all(split.y[:50].sum() == 10 for split in splits)
    assert len(data.with_validation_in_train().train.y) == 450
    same, other = (nas.load_data((x, y), limit=500, test=0.1, seed=seed).fingerprint for seed in (0, 1))
    assert data.fingerprint == same != other


def test_csv_as_people_save_it(tmp_path):
    rows = [(i, i / 4, "red" if i % 2 else "blue", i * 1.5) for i in range(20)]
    clean = "id,size,colour,price\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "clean.csv").write_text(clean)
    (tmp_path / "excel.csv").write_text(clean.replace(",", ";").replace(".", ","), encoding="utf-8-sig", newline="\r\n")
    data = nas.load_data(tmp_path / "clean.csv")
    assert data.fingerprint == nas.load_data(tmp_path / "excel.csv").fingerprint
    assert (data.schema.target, data.schema.classes, data.schema.input_shape) == ("price", None, (3,))
    np.testing.assert_allclose(data.train.y[:, 0], 6 * data.train.x[:, 0])
    assert nas.load_data(tmp_path / "clean.csv", target="colour").schema.classes == ("blue", "red")
    (tmp_path / "gap.csv").write_text(clean.replace(",4.5\n", ",\n"))
    with pytest.raises(nas.DataError, match="row 5, column 'price'"):
        nas.load_data(tmp_path / "gap.csv")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("no/such/place", {}, "does not exist"),
        (__file__, {}, "none of the formats"),
        (X, {}, r"pair \(x, y\)"),
        ((X, Y[1:]), {}, "one label for each"),
        ((X[:5], Y[:5]), {}, "at least 10"),
        ((X, 0 * Y), {}, "two or more"),
        ((X * np.nan, Y), {}, "not finite"),
        ((X, np.where(Y, Y, np.nan)), {}, "missing"),
        ((X[:, :5, :6].repeat(3, axis=3), Y), {}, "which axis"),
        ((X, Y), {"test": (X[:, :8], Y)}, "shape"),
        ((X, Y), {"test": (X, Y + 1)}, r"lacks: \[3\]"),
        ((X, Y), {"target": "y"}, "only a CSV"),
        ((X, Y), {"image_size": 16}, "image files only"),
        ((X, Y), {"validation": 30}, "would hold out"),
        ((X, Y), {"task": "classify"}, "task must be"),
    ],
)
def test_what_cannot_be_read_is_named(source, options, message):
    with pytest.raises(nas.DataError, match=message):
        nas.load_data(source, **options)


def saved(folder, images, suffix="png", save=lambda image, path: Image.fromarray(image).save(path)):
    for i, image in enumerate(images):
        (folder / NAMES[Y[i]]).mkdir(exist_ok=True)
        save(image, folder / NAMES[Y[i]] / f"{i:02}.{suffix}")
    return folder


def save_deep_colour(image, path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in image)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 32, 32, 16, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
@pytest.mark.parametrize("form", ["png", "tiff", "colour"])
def test_16_bit_files_are_scaled_by_their_range(tmp_path, white, form):
    x = X if form == "colour" else X[..., 0]
    deep = np.round(x / 255 * white).astype(np.uint16)
    data = nas.load_data(
        saved(tmp_path, deep, "png", save_deep_colour) if form == "colour" else saved(tmp_path, deep, form)
    )
    assert_holds(data, x)
    first = new_inputs(tmp_path / "bird", data.schema)[0]
    assert first.squeeze() * (1 if first.dtype == np.uint8 else 255) == pytest.approx(x[0], abs=0.01)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_exif_rotation(tmp_path, suffix):
    def save(image, path):
        (exif := Image.Exif())[274] = 6  # to be turned clockwise
        Image.fromarray(np.rot90(image)).save(path, exif=exif, lossless=True)

    assert_holds(nas.load_data(saved(tmp_path, X[:, :20], suffix, save)), X[:, :20])


def test_damaged_images_are_all_named_and_can_be_skipped(tmp_path):
    saved(tmp_path, X)
    (tmp_path / "bird/00.png").write_text("no image")
    (tmp_path / "cat/01.png").write_bytes((tmp_path / "cat/01.png").read_bytes()[:500])
    with pytest.raises(nas.DataError, match=r"(?s)2 of the images.*00\.png.*01\.png.*skip_unreadable"):
        nas.load_data(tmp_path)
    assert_holds(nas.load_data(tmp_path, skip_unreadable=True), X[2:], np.array(NAMES)[Y[2:]])


def test_one_image_is_read_in_any_form(tmp_path):
    schema = nas.load_data(saved(tmp_path, X)).schema
    for form in (
        X[0],
        X[0].transpose(2, 0, 1),
        Image.fromarray(X[0]),
        [Image.fromarray(X[0])],
        tmp_path / "bird/00.png",
    ):
        np.testing.assert_array_equal(new_inputs(form, schema), X[:1])


def test_large_data_is_held_once_and_no_job_can_change_it(tmp_path, monkeypatch):
    monkeypatch.setattr("nas.data.records._SHARED", 0)
    data = nas.load_data(saved(tmp_path, X))
    whole = data.with_validation_in_train().train.x
    assert np.shares_memory(whole, data.validation.x)
    np.testing.assert_array_equal(whole, np.concatenate([data.train.x, data.validation.x]))

    @tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="total")
    def train(x):
        total = data.train.x.sum()
        data.train.x[:] = 0
        return total

    payload = SharedPayload(Serializer({"train": train}).payload)
    assert data.train.x[0].tobytes() not in Path(payload.path).read_bytes()
    payload.close()
    trials = train.run(trials=2, store=tmp_path / ".store").trials
    assert [trial.metrics["total"] for trial in trials] == [data.train.x.sum()] * 2 and data.train.x.any()
