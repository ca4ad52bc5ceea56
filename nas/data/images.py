"""Image files in a folder for each class, and the layout and scale of image arrays."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from nas.data.records import LEFT_OUT, WHITE, DataError, Examples, Options, Unlabelled, allocate
from tuner.runner.workers.devices import available_cores

Shape = tuple[int, ...]  # channels, height, width
Source = Path | Image.Image

MAX_SIDE = 224  # photographs are shrunk to the side usual for ImageNet, unless image_size says otherwise
_NOT_IMAGES = {".txt", ".csv", ".json", ".xml", ".md", ".db", ".ini"}
_FAULTS = OSError, ValueError, SyntaxError, Image.DecompressionBombError
_FAULTS_SHOWN = 50
_RANGE_SAMPLE = 200  # images
_BRIGHTEST = 99.9, 98  # percentiles within each image and among them, which pass over hot pixels


class _Header(NamedTuple):
    shape: Shape
    is_deep: bool  # has more than 8 bits


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def image_files(folder: Path) -> list[Path]:
    """At any depth, in the order of their paths."""
    nested = (image_files(path) if path.is_dir() else [path] for path in visible(folder))
    return [file for files in nested for file in files if file.suffix.lower() not in _NOT_IMAGES]


def read_image_folder(folder: Path, options: Options) -> Examples:
    files, labels = [], []
    for class_folder in filter(Path.is_dir, visible(folder)):
        found = image_files(class_folder)
        if not found and options.like is None:
            raise DataError(f"the class folder {class_folder} has no images")
        files += found
        labels += [class_folder.name] * len(found)
    if not files:
        raise Unlabelled(f"{folder} has no folder of images for each class")
    return read_examples(files, np.array(labels), options)


def read_examples(sources: Sequence[Source], y: np.ndarray, options: Options) -> Examples:
    shape: Shape
    if like := options.like:
        x = like.x
        _, height, width, channels = x.shape if x.ndim == 4 and x.shape[3] in (1, 3) else channels_last(x).shape
        shape, white = (channels, height, width), like.white
    else:
        shape, white = _shape_and_white(sources, options.image_size)
    x, faults = _read(sources, shape, white, np.uint8)
    if faults and not options.skip_unreadable:
        raise DataError(f"{_listed(faults)}\nRemove them, or pass skip_unreadable=True")
    sound = [i for i in range(len(x)) if i not in faults]
    for place, i in enumerate(sound) if faults else ():
        x[place] = x[i]
    notes = (f"{LEFT_OUT}: {_listed(faults)}",) if faults else ()
    return Examples(x[: len(sound)], y[sound], notes=notes, white=white, is_ours=True)


def read_images(sources: Sequence[Source], shape: Shape, white: int) -> np.ndarray:
    """Images x height x width x channels. Deep ones whose range is unknown keep their detail, as floats in [0, 1]."""
    keeps_depth = white == WHITE and any(getattr(_tried(_header, each), "is_deep", False) for each in sources[:1])
    x, faults = _read(sources, shape, white, np.float32 if keeps_depth else np.uint8)
    if faults:
        raise DataError(_listed(faults))
    return x / 255 if keeps_depth else x


def _listed(faults: dict[int, str]) -> str:
    shown = [f"{len(faults):,} of the images can't be read:", *list(faults.values())[:_FAULTS_SHOWN]]
    return "\n  ".join(shown + ["..."] * (len(faults) > _FAULTS_SHOWN))


def _read(sources: Sequence[Source], shape: Shape, white: int, dtype: Any) -> tuple[np.ndarray, dict[int, str]]:
    x = allocate((len(sources), *shape[1:], shape[0]), dtype, "pass a smaller image_size")

    def read(i: int) -> str | None:
        if isinstance(found := _tried(lambda image: _pixels(image, shape, white), sources[i]), str):
            return found
        x[i] = found + 0.5 if found.dtype != dtype == np.uint8 else found
        return None

    with ThreadPoolExecutor(available_cores()) as pool:  # Pillow decodes without the GIL
        return x, {i: fault for i, fault in enumerate(pool.map(read, range(len(sources)))) if fault}


def _tried[Result](use: Callable[[Image.Image], Result], source: Source) -> Result | str:
    """Or else the fault."""
    try:
        with Image.open(source) if isinstance(source, Path) else contextlib.nullcontext(source) as image:
            return use(image)
    except _FAULTS as error:
        return f"{source}: {error}"


def _pixels(image: Image.Image, shape: Shape, white: int) -> np.ndarray:
    """Upright, resized, and grey or RGB, as height x width x channels from 0 to 255."""
    channels, height, width = shape
    if _header(image).is_deep:
        planes = [Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in _deep(image)]
        values = (np.dstack([*map(np.asarray, planes)]) * (255 / white)).clip(0, 255)
        return values.mean(axis=2, keepdims=True) if channels == 1 else values
    image.draft(None, (2 * max(height, width),) * 2)  # a JPEG can skip detail that would be lost anyway
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise DataError("its floating-point pixels have no fixed range; pass such images as an array")
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels)


def _deep(image: Image.Image) -> np.ndarray:
    """Channels x height x width, upright. Of 16-bit colour Pillow keeps one byte, so the other is read apart."""
    if not _has_deep_colour(image):
        return np.asarray(ImageOps.exif_transpose(image), np.float32)[None]
    with Image.open(image.filename) as low:  # type: ignore[attr-defined]
        low.tile = [tile._replace(args=_other_byte(tile.args)) for tile in low.tile]
        first, second = (np.asarray(ImageOps.exif_transpose(each), np.float32)[..., :3] for each in (image, low))
    return (256 * first + second).transpose(2, 0, 1)


def _has_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", ()) if getattr(image, "filename", None) else ()
    return any(re.search(r"RGBA?;16[BLN]", str(tile.args)) for tile in tiles[:1])


def _other_byte(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_byte(arguments[0]), *arguments[1:]
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


def _header(image: Image.Image) -> _Header:
    """Without decoding, as a PNG's own `getexif` would. A TIFF gives its size upright already."""
    turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) > 4
    shape = 1 if Image.getmodebase(image.mode) == "L" else 3, *(image.size if turned else image.size[::-1])
    return _Header(shape, image.mode.startswith("I") or _has_deep_colour(image))


def _shape_and_white(sources: Sequence[Source], side: int | None) -> tuple[Shape, int]:
    """Colour if any image is, at the median size with its longer side brought to `side`.

    Cameras of 10 to 14 bits write 16-bit files, so white is the power of two above the brightest pixels.
    """
    found = [_tried(_header, source) for source in sources]
    headers = {i: each for i, each in enumerate(found) if isinstance(each, _Header)}
    if not headers:
        raise DataError(_listed(dict(enumerate(map(str, found)))))
    height, width = np.median([each.shape[1:] for each in headers.values()], axis=0)
    factor = (side or min(max(height, width), MAX_SIDE)) / max(height, width)
    channels = max(each.shape[0] for each in headers.values())
    deep = [sources[i] for i, each in headers.items() if each.is_deep]
    sample = deep[:: max(len(deep) // _RANGE_SAMPLE, 1)]
    tops = [_tried(lambda image: np.percentile(_deep(image), _BRIGHTEST[0]), source) for source in sample]
    top = np.percentile([each for each in tops if not isinstance(each, str)] or [WHITE], _BRIGHTEST[1])
    shape = channels, max(round(height * factor), 1), max(round(width * factor), 1)
    return shape, 2 ** max(int(top).bit_length(), 1) - 1


def channels_last(x: np.ndarray, channels: str | None = None, shape: Shape | None = None) -> np.ndarray:
    """A view as images x height x width x channels. `shape` is the one expected, if known."""
    if x.ndim == 3:
        return x[..., None]
    if channels is None:
        _, first, middle, last = x.shape
        if shape is not None and (x.shape[1:] == shape or (last, first, middle) == shape):
            channels = "first" if x.shape[1:] == shape else "last"
        elif (first <= 4) != (last <= 4):
            channels = "first" if first <= 4 else "last"
        elif (first == middle) != (middle == last):  # square images
            channels = "first" if middle == last else "last"
        else:
            raise DataError(f"can't tell which axis of {x.shape} holds the channels; pass channels='first' or 'last'")
    return x.transpose(0, 2, 3, 1) if channels == "first" else x


def pixel_scale(x: np.ndarray) -> float:
    """What brings the pixels to [0, 1]. Values on no common scale, such as standardised ones, are left alone."""
    if x.dtype == np.uint8:
        return 255.0
    if x.dtype == np.uint16:
        return 65535.0
    return 255.0 if x.min() >= 0 and 2 < x.max() <= 255 else 1.0  # resizing can push a float a little past 1
