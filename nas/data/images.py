"""Image files in a folder for each class, and the layout and scale of image arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from nas.data.records import DataError, Examples, allocate

Shape = tuple[int, ...]  # channels, height, width

MAX_SIDE = 224  # photographs are shrunk to the side usual for ImageNet, unless image_size says otherwise
_NOT_IMAGES = {".txt", ".csv", ".json", ".xml", ".md", ".db", ".ini"}


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def read_image_folder(folder: Path, shape: Shape | None, side: int | None) -> Examples:
    """`shape` is that of the training images, when this is another split."""
    files, labels = [], []
    for class_folder in filter(Path.is_dir, visible(folder)):
        found = _image_files(class_folder)
        if not found and shape is None:
            raise DataError(f"the class folder {class_folder} has no images")
        files += found
        labels += [class_folder.name] * len(found)
    if not files:
        raise DataError(f"{folder} has no folder of images for each class")
    return Examples(read_images(files, shape or _common_shape(files, side)), np.array(labels))


def _image_files(folder: Path) -> list[Path]:
    nested = (_image_files(path) if path.is_dir() else [path] for path in visible(folder))
    return [file for files in nested for file in files if file.suffix.lower() not in _NOT_IMAGES]


def read_images(files: Sequence[Path], shape: Shape) -> np.ndarray:
    """Images x height x width x channels, as uint8."""
    x = allocate((len(files), *shape[1:], shape[0]), np.uint8, "pass a smaller image_size")

    def read(i: int) -> None:
        x[i] = _opened(files[i], lambda image: pixels(image, shape))

    with ThreadPoolExecutor() as pool:  # Pillow decodes without the GIL
        list(pool.map(read, range(len(files))))
    return x


def pixels(image: Image.Image, shape: Shape) -> np.ndarray:
    """Upright, resized, and grey or RGB, as height x width x channels."""
    channels, height, width = shape
    image.draft(None, (2 * max(height, width),) * 2)  # a JPEG can skip detail that would be lost anyway
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise DataError("its 32-bit pixels have no fixed range; pass such images as an array")
    elif image.has_transparency_data:  # what lies under a transparent pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels)


def own_shape(image: Image.Image) -> Shape:
    turned = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4  # PNG would decode
    return 1 if Image.getmodebase(image.mode) == "L" else 3, *(image.size if turned else image.size[::-1])


def typical_shape(shapes: Sequence[Shape], side: int | None) -> Shape:
    """Colour if any image is, at the median size with its longer side brought to `side`."""
    height, width = np.median([shape[1:] for shape in shapes], axis=0)
    factor = (side or min(max(height, width), MAX_SIDE)) / max(height, width)
    return max(shape[0] for shape in shapes), max(round(height * factor), 1), max(round(width * factor), 1)


def _common_shape(files: Sequence[Path], side: int | None) -> Shape:
    return typical_shape([_opened(file, own_shape) for file in files], side)


def _opened[Result](file: Path, use: Callable[[Image.Image], Result]) -> Result:
    try:
        with Image.open(file) as image:
            return use(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{file} can't be read as an image: {error}") from None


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
