"""import of npy, text and images. A failure leaves the destination as it was."""

import gzip
import io
import os
import pty
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import assert_same_bits, command, failure, lockstep, read_hdf5, snapshot, write_hdf5

RNG = np.random.default_rng(0)
A = RNG.integers(0, 100, (7, 3, 4))


def imported(*words, to="out.h5:/g"):
    lockstep("import", *words, "--to", to)
    return read_hdf5("out.h5")


def refused(*words):
    write_hdf5("out.h5", {"labels": np.arange(9)})
    before = snapshot(".")
    message = failure("import", *words, "--to", "out.h5:/g")
    assert snapshot(".") == before
    return message


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_of_every_type_and_order(save):
    arrays = {dtype: A.astype(dtype) for dtype in ("i1", "<u2", ">i4", "u8", "f4", ">f8")}
    arrays |= {"turned": np.asfortranarray(A), "scalar": np.float64(2.5)}
    want = {name: array.astype(array.dtype.newbyteorder("=")) for name, array in arrays.items()}
    want |= {"half": (A / 8).astype("f4"), "flags": (A > 50).astype("u1")}
    save("a.npz", **arrays, half=(A / 8).astype(">f2"), flags=A > 50, names=["cat", "dog"])
    assert "leaving out names.npy" in lockstep("import", "npz", "a.npz", "--to=out.h5:/").stderr
    assert_same_bits(read_hdf5("out.h5"), want)


def test_an_array_of_only_a_later_archive_is_not_lost():
    np.savez("a.npz", x=A)
    np.savez("b.npz", x=A, y=A)
    assert "b.npz has y.npy, but a.npz does not" in refused("npy", "a.npz", "b.npz")


def test_npy_files_are_joined_across_blocks():
    large = RNG.random((50_000, 3, 4))
    parts = [large[:3], np.asfortranarray(large), large[:0], large[:2].astype(">f8")]
    for i, part in enumerate(parts):
        np.save(f"{i}.npy", part)
    assert_same_bits(imported("npy", *sorted(Path().glob("?.npy"))), {"g": np.concatenate(parts)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(A)[:-1], "is truncated"),
        (npy(A.astype("O")), "holds pickled objects"),
        (npy(np.zeros(3, "i4,f4")), "holds records"),
        (b"a,b\n1,2\n3,4\n", "is not a NumPy file"),
        (b"PK\x03\x04 and no more", "as an npz file"),
    ],
    ids=["cut", "objects", "records", "text", "cut archive"],
)
def test_bad_npy(content, cause):
    Path("a.npy").write_bytes(content)
    assert cause in refused("npy", "a.npy")


def test_text_is_its_bytes():
    texts = ["é\r\n\0".encode(), b"", bytes(range(256)) * 20_000]
    for i, text in enumerate(texts):
        Path(f"{i}.txt").write_bytes(gzip.compress(text) if i == 2 else text)
    assert imported("text", "0.txt", "1.txt", "2.txt")["g"].tobytes() == b"".join(texts)
    assert "is empty" in refused("text", "1.txt")


def test_a_terminal_gets_a_progress_bar():
    Path("a.txt").write_text("some text")
    ours, theirs = pty.openpty()
    subprocess.run(command("import", "text", "a.txt", "--to=o.h5:/x"), stderr=theirs, check=True)
    os.close(theirs)
    assert b"####] 100%" in os.read(ours, 1000)
    os.close(ours)


def test_an_interrupted_import_leaves_nothing():
    os.mkfifo("pipe")
    with subprocess.Popen(command("import", "npy", "pipe", "--to=out.h5:/x")) as process:
        with Path("pipe").open("wb") as pipe:
            process.terminate()
            pipe.write(npy(A))
        assert process.wait() == 1
    assert list(Path().iterdir()) == [Path("pipe")]


@pytest.fixture
def pictures():
    """One of each kind, by path, as Pillow reads it back."""
    image = pytest.importorskip("PIL.Image")
    rgb = image.fromarray(RNG.integers(0, 256, (21, 34, 3), "u1"))
    kinds = {"cat/a.png": "RGB", "cat/b.PNG": "P", "cat/deep/c.png": "LA", "cat/e.png": "1"}
    kinds |= {"é/a.jpg": "RGB", "é/b.jpeg": "L", "é/c.jpg": "CMYK", "é/d.png": "RGBA"}
    for name, mode in kinds.items():
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        rgb.convert(mode).save(f"pets/{name}", progressive=True)
    Path("pets/é/d.png").rename("pets/é/d.jpg")
    paths = sorted(Path("pets").rglob("*.*"))
    read = {path: image.open(io.BytesIO(path.read_bytes())).convert("RGB") for path in paths}
    Path("pets/cat/Thumbs.db").touch()
    Path("pets/cat/._a.png").touch()
    return read


def test_images_keep_their_pixels(pictures):
    got = imported("images", "pets")
    want = np.stack([np.asarray(picture) for picture in pictures.values()])
    assert got["g/labels"].tolist() == [0] * 4 + [1] * 4
    assert [Path(name.decode()) for name in got["g/files"]] == list(pictures)
    np.testing.assert_array_equal(got["g/images"], want)


@pytest.mark.parametrize(("size", "mode"), [((8, 13), "RGB"), ((30, 9), "L")])
def test_images_are_resized_as_by_pillow(pictures, size, mode):
    got = imported("images", "pets", "--size={}x{}".format(*size), f"--channels={len(mode)}")
    want = [
        np.atleast_3d(p.convert(mode).resize(size[::-1], resample=2)) for p in pictures.values()
    ]
    np.testing.assert_allclose(got["g/images"], np.array(want, float), atol=1)  # it rounds twice


def test_a_test_set_keeps_the_classes_of_its_training_set(pictures):
    imported("images", "pets", to="out.h5:/train")
    Path("pets/cat").rename("pets/ant")
    assert imported("images", "pets")["g/labels"].tolist() == [2] * 4 + [1] * 4
    with h5py.File("out.h5") as file:
        assert list(file["g/labels"].attrs["classes"]) == ["cat", "é", "ant"]


def test_a_flat_folder_has_no_labels(pictures):
    got = imported("images", "pets/é/")
    assert got.keys() == {"g/images", "g/files"}
    assert [name.decode() for name in got["g/files"]] == [str(path) for path in pictures][4:]
    np.testing.assert_array_equal(got["g/images"], list(map(np.asarray, pictures.values()))[4:])


def test_bad_images(pictures):
    Path("empty").mkdir()
    assert "has no PNG or JPEG files" in refused("images", "empty")
    for path in (Path("pets/é/b.jpeg"), Path("pets/cat/a.png")):
        path.write_bytes(path.read_bytes()[:-100])
        assert f"cannot read {path}" in refused("images", "pets")
    pictures[path].resize((5, 6)).save(path)
    assert "a.png is 6x5; resize them all with --size" in refused("images", "pets")
