"""Images arrive as a viewer shows them, at full depth, and none is left out unasked."""

import io
import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from harness import failure, lockstep, read_hdf5, train

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")
RNG = np.random.default_rng(0)
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_of(header, rows, after=b""):
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", *header)) + chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + chunks + after + chunk(b"IEND")


def png(pixels, interlaced=False, after=b""):
    """Pillow writes neither 16-bit colour nor interlaced files."""
    height, width, channels = pixels.shape
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    passes = [stored[y::down, x::across] for y, x, down, across in ADAM7]
    parts = passes if interlaced else [stored]
    rows = b"".join(b"\0" + row.tobytes() for part in parts for row in part if row.size)
    kind = [0, 4, 2, 6][channels - 1]
    return png_of((width, height, 8 * pixels.itemsize, kind, 0, 0, interlaced), rows, after)


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def words_for(files):
    for name, content in files.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(content)
    Path("out.h5").unlink(missing_ok=True)
    return ["import", "images", "in", "--to=out.h5:/"]


def imported(files, *flags):
    lockstep(*words_for(files), *flags)
    return read_hdf5("out.h5")["images"]


def test_sixteen_bits_are_kept():
    deep = np.arange(2**16, dtype="u2").reshape(256, 256, 1)
    colour = RNG.integers(0, 2**16, (256, 256, 3), "u2")
    shallow = RNG.integers(0, 256, (256, 256, 3), "u1")
    files = {"a.png": png(shallow), "b.png": png(deep), "c.png": png(colour, interlaced=True)}
    want = np.stack([shallow.astype("u2") * 257, deep.repeat(3, axis=2), colour])
    np.testing.assert_array_equal(imported(files), want, strict=True)
    np.testing.assert_array_equal(imported({}, "--depth=8"), (want / 257).round())


def test_a_model_takes_images_of_one_depth():
    imported({"a.png": png(np.ones((2, 2, 1), "u2"))})
    lockstep("import", "images", "in", "--depth=8", "--to=shallow.h5:/")
    Path("job.yaml").write_text(
        "data: {train: {x: out.h5:/images}}\nlayers: [scale]\n"
        "losses: [mean]\ntrain: {batch_size: 1, steps: 2, optimizer: sgd}\n"
    )
    train("run", "--stop-at-step=1")
    train("run")
    lockstep("eval", "run/latest.h5", "--data=x=out.h5:/images")
    for words in (
        ["eval", "run/latest.h5", "--data=x=shallow.h5:/images"],
        ["train", "job.yaml", "--set=data.validation.x=shallow.h5:/images"],
        ["train", "job.yaml", "--set=data.train.x=[out.h5:/images, shallow.h5:/images]"],
    ):
        assert "of 8 bits, but the field's `depth` is 16; import them with" in failure(*words)


@pytest.mark.parametrize("size", [(5, 7), (40, 3), (19, 50)])
def test_resizing_keeps_the_depth_and_ignores_interlacing(size):
    pixels = RNG.integers(0, 2**16, (19, 22, 1), "u2")
    files = {"a.png": png(pixels), "b.png": png(pixels, interlaced=True)}
    want = Image.fromarray(pixels[..., 0].astype("f4")).resize(size[::-1], resample=2)
    for got in imported(files, "--size={}x{}".format(*size)):
        np.testing.assert_allclose(got[..., 0], want, atol=0.55)


@pytest.mark.parametrize("background", [None, "black"])
def test_transparent_pixels_show_the_background(background):
    rgba = Image.fromarray(RNG.integers(0, 256, (9, 11, 4), "u1"))
    files = {
        "a.png": saved(rgba, "png"),
        "b.png": saved(rgba.convert("LA"), "png"),
        "c.png": saved(rgba.quantize(), "png"),
        "d.png": saved(rgba.convert("RGB"), "png", transparency=rgba.getpixel((2, 3))[:3]),
    }
    got = imported(files, *[f"--background={background}"] * bool(background))
    for image, content in zip(got, files.values(), strict=True):
        over = Image.open(io.BytesIO(content)).convert("RGBA")
        want = Image.alpha_composite(Image.new("RGBA", over.size, background or "white"), over)
        np.testing.assert_array_equal(image, want.convert("RGB"))


def test_a_white_drawing_does_not_vanish():
    pixels = np.full((4, 4, 2), 2**16 - 1, "u2")
    pixels[..., 1] = np.eye(4) * 1234
    assert "--background black" in failure(*words_for({"a.png": png(pixels)}))
    np.testing.assert_array_equal(imported({}, "--background=black")[0], pixels[..., 1:])
    np.testing.assert_array_equal(imported({}, "--background=none")[0], pixels[..., :1])


def exif(orientation, order):
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, 2)
    entries = [(0x100, 3, 1, 7, 0), (0x112, 3, 1, orientation, 0)]
    return start + b"".join(struct.pack(f"{order}HHIHH", *entry) for entry in entries) + bytes(4)


@pytest.mark.parametrize("size", [(6, 10), (4, 3)])
def test_images_are_turned_upright(size):
    files = {}
    for turn in range(1, 9):
        pixels = RNG.integers(0, 256, (6, 10, 3) if turn < 5 else (10, 6, 3), "u1")
        tag = b"Exif\0\0" + exif(turn, "<")
        files[f"{turn}.jpg"] = saved(Image.fromarray(pixels), "jpeg", exif=tag)
        files[f"{turn}.png"] = png(pixels, after=chunk(b"eXIf", exif(turn, ">")))
    got = imported(files, *["--size=4x3"] * (size == (4, 3)))
    for image, content in zip(got, files.values(), strict=True):
        want = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).resize(size[::-1], 2)
        np.testing.assert_allclose(image, np.array(want, float), atol=1)  # Pillow rounds twice


def test_damaged_exif_means_upright():
    pixels = RNG.integers(0, 256, (2, 3, 1), "u1")
    tags = [exif(6, ">")[:length] for length in range(34)] + [exif(9, "<"), b"MM\0*" + b"\xff" * 9]
    files = {f"{i}.png": png(pixels, after=chunk(b"eXIf", tag)) for i, tag in enumerate(tags)}
    assert (imported(files) == pixels).all()


@pytest.mark.parametrize(
    ("name", "cause", "pattern"),
    [
        ("cat/b.TIF", "in/cat/b.TIF is neither PNG nor JPEG", "*.TIF"),
        ("fox/b.xyz", "in/fox would be a class, but none of its files", "fox"),
        ("b.png", "in/b.png is in no class's directory", "in/*.png"),
    ],
)
def test_no_image_is_left_out_unasked(name, cause, pattern):
    image = Image.new("L", (3, 2))
    files = {"cat/a.jfif": saved(image, "jpeg"), "dog/a": saved(image, "png"), "dog/a.txt": b"a"}
    assert cause in failure(*words_for(files | {name: saved(image, "tiff")}))
    assert len(imported({}, "--exclude", pattern)) == 2


def jpeg_that_claims(side, **options):
    content = saved(Image.new("RGB", (8, 8)), "jpeg", **options)
    return content.replace(struct.pack(">BHH", 8, 8, 8), struct.pack(">BHH", 8, side, side), 1)


def test_pixels_have_a_limit():
    for content, limit in [
        (png_of((11000, 11000, 1, 0, 0, 0, 0), b""), "an image is 120 million"),
        (jpeg_that_claims(11000), "an image is 120 million"),
        (jpeg_that_claims(7100, progressive=True), "a progressive JPEG is 50 million"),
    ]:
        message = failure(*words_for({"a.png": content}), "--size=8")
        assert "in/a.png: it is too large" in message
        assert limit in message


def test_memory_follows_the_result_and_not_the_file():
    imported({"a.png": png(np.zeros((8, 8, 1), "u1"))})
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    white = png_of((4000, 4000, 1, 0, 0, 0, 0), (b"\0" + b"\xff" * 500) * 4000)
    assert (imported({"a.png": white}, "--size=8", "--channels=3") == 255).all()
    assert (
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < before + 50_000
    )  # kB, of 200 MB as floats
