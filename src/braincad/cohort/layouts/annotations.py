"""Classes, boxes and polygons that lie beside 2D images: COCO, YOLO and one-hot _classes.csv.

See https://cocodataset.org/#format-data and https://docs.ultralytics.com/datasets.
"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from braincad.cohort.layouts.generic import class_folders
from braincad.cohort.manifest import Row
from braincad.cohort.tables import read_table
from braincad.errors import Finding, InputError
from braincad.io.scan import Box
from braincad.io.source import MaskSource

_BACKGROUND = "background"  # The class of an image that was annotated, and holds no object.
ONE_HOT = "_classes.csv"
_YOLO_NAMES = ("classes.txt", "obj.names", "_darknet.labels")
_SIDE_FILES = (".json", ".txt", ".yaml", ".yml", ".names", ".labels", ONE_HOT, "annotations")
_MAX_JSON_FILES = 8  # More than this in a folder are one for each image, which COCO's never are.


class _Object(NamedTuple):
    """One annotation. Positions are fractions of the image's width and height."""

    name: str
    box: Sequence[float] | None = None  # x0, y0, x1, y1.
    polygons: Sequence[Sequence[float]] = ()


_Annotated = dict[Row, list[_Object]]
_Lister = Callable[[Path], frozenset[str]]


def read(rows: list[Row], root: Path | None, findings: list[Finding]) -> list[Row]:
    """Give 2D images the label, box and mask that their annotations hold."""
    if root is None:
        return rows
    by_folder = defaultdict(list)
    for row in rows:
        if row.is_picture:
            by_folder[row.folders].append(row)
    folders = {root.joinpath(*names): pictures for names, pictures in by_folder.items()}
    side_files = cache(_side_files)
    for layout, find in (("one-hot _classes.csv", _one_hot), ("COCO", _coco), ("YOLO", _yolo)):
        if annotated := find(folders, root, side_files):
            _apply(annotated, layout, rows, findings)
            break
    return rows


def _side_files(folder: Path) -> frozenset[str]:
    """List the names in a folder that may hold annotations. A missing folder has none."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return frozenset()
    return frozenset(name for name in names if name.endswith(_SIDE_FILES) and name[0] != ".")


def _upwards(folder: Path, root: Path) -> list[Path]:
    """List `folder` and those above it, as far as `root`."""
    return [folder, *folder.parents][: len(folder.parts) - len(root.parts) + 1]


@contextmanager
def _parsing(path: Path, layout: str) -> Iterator[None]:
    """Turn the failure to understand a file of annotations into an InputError that names it."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} cannot be read as {layout}: {cause}. Correct it.") from error


def _one_hot(folders: dict[Path, list[Row]], root: Path, side_files: _Lister) -> _Annotated:
    """Read tables with a column of file names, and a column of 0 and 1 for each class."""
    annotated = {}
    for folder, rows in folders.items():
        if ONE_HOT in side_files(folder):
            table = read_table(folder / ONE_HOT, ["filename"], remedy="Name the images in it.")
            files = table.require("filename", "")
            classes = [each for each in table.columns if each not in (files, "Unlabeled")]
            lines = {name: line for line, name in enumerate(table.columns[files])}
            for row in rows:
                if (line := lines.get(row.file.name)) is not None:
                    names = [name for name in classes if table.columns[name][line] in ("1", "1.0")]
                    if names:
                        annotated[row] = list(map(_Object, names))
    return annotated


def _coco(folders: dict[Path, list[Row]], root: Path, side_files: _Lister) -> _Annotated:
    """Read the JSON files in the images' folders, above them, or in annotations/ there."""
    below: dict[Path, list[Row]] = defaultdict(list)  # The images that a folder's files may name.
    for folder, rows in folders.items():
        for place in _upwards(folder, root):
            if side_files(place):
                below[place] += rows
    annotated: _Annotated = {}
    for place, rows in below.items():
        for folder in (place, place / "annotations"):
            files = sorted(name for name in side_files(folder) if name.endswith(".json"))
            for name in files:
                if len(files) <= _MAX_JSON_FILES or re.search("coco|instances", name):
                    annotated |= _coco_file(folder / name, rows)
    return annotated


def _coco_file(path: Path, rows: Sequence[Row]) -> _Annotated:
    """Find the objects in each of `rows` that one file lists, if it is a COCO file."""
    with _parsing(path, "COCO"):
        content = path.read_bytes()
        if b'"annotations"' not in content or b'"category_id"' not in content:
            return {}
        coco = json.loads(content)
        names = {each["id"]: str(each["name"]) for each in coco["categories"]}
        images = {each["id"]: each for each in coco["images"]}
        objects: dict[object, list[_Object]] = {key: [] for key in images}
        for each in coco["annotations"]:
            image, outline = images[each["image_id"]], each.get("segmentation")
            size, box = (image["width"], image["height"]), None
            if each.get("bbox"):
                x, y, width, height = map(float, each["bbox"])
                box = _fractions((x, y, x + width, y + height), size)
            # A dictionary in place of polygons is a run-length code, which is not read.
            polygons = outline if isinstance(outline, list) else ()
            polygons = [_fractions(points, size) for points in polygons if len(points) >= 6]
            objects[each["image_id"]].append(_Object(names[each["category_id"]], box, polygons))
        by_name = defaultdict(list)
        for row in rows:
            by_name[row.file.name].append(row)
        annotated = {}
        for key, image in images.items():
            name = image["file_name"].replace("\\", "/")
            fits = by_name[name.rpartition("/")[2]]
            # Several splits may each have a 1.png. The path tells which, or else the file's name.
            fits = [row for row in fits if row.file.as_posix().endswith(f"/{name}")] or fits
            fits = [row for row in fits if row.file.parent == path.parent] or fits
            fits = [row for row in fits if any(n in path.stem for n in row.folders[-2:])] or fits
            if len(fits) == 1:
                annotated[fits[0]] = objects[key]
        return annotated


def _fractions(points: Sequence[float], size: Sequence[float]) -> list[float]:
    return [float(value) / size[index % 2] for index, value in enumerate(points)]


def _yolo(folders: dict[Path, list[Row]], root: Path, side_files: _Lister) -> _Annotated:
    """Read each image's text file: in labels/ in place of images/, or else beside it."""
    annotated: _Annotated = {}
    for folder, rows in folders.items():
        place = Path(re.sub(r"(.*/)images(?=/|$)", r"\1labels", folder.as_posix(), count=1))
        if not side_files(place):
            place = folder
        texts = side_files(place)
        if not texts or not any(f"{row.stem}.txt" in texts for row in rows):
            continue
        # The folder given may be one split, such as train/images.
        nearby = [place, *_upwards(folder, root), *root.parents[:2]]
        names = next(filter(None, (_yolo_names(each, side_files) for each in nearby)), None)
        if names is None and place == folder:  # These text files may be anything.
            continue
        for row in rows:
            annotated[row] = []  # An image without objects needs no file.
            if (name := f"{row.stem}.txt") in texts:
                with _parsing(place / name, "YOLO labels"):
                    lines = (place / name).read_text("utf-8-sig").splitlines()
                    annotated[row] = [_yolo_object(line, names) for line in lines if line.strip()]
    return annotated


def _yolo_names(folder: Path, side_files: _Lister) -> dict[int, str] | None:
    """Read the names of the classes from a folder's YAML file, or its list of one a line."""
    for name in sorted(side_files(folder), key=lambda name: (name != "data.yaml", name)):
        names: list[str] | dict[str, str] | None = None
        with _parsing(folder / name, "a list of YOLO classes"):
            if name in _YOLO_NAMES:
                names = (folder / name).read_text("utf-8-sig").strip().splitlines()
            elif name.endswith((".yaml", ".yml")):
                names = _yaml_names((folder / name).read_bytes())
            if names:
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                return {int(number): str(text).strip() for number, text in pairs}
    return None


def _yaml_names(content: bytes) -> list[str] | dict[str, str] | None:
    if not re.search(rb"(?m)^names *:", content):
        return None
    import yaml

    try:  # This loader keeps all values as text, so the classes yes and no are not Booleans.
        return yaml.load(content, yaml.BaseLoader)["names"]
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def _yolo_object(line: str, names: dict[int, str] | None) -> _Object:
    """Parse a class's number, and then a box's centre and size, or the corners of a polygon."""
    first, *values = map(float, line.split())
    if names is not None and first not in names:
        raise ValueError(f"the class {first:g} has no name")
    name = names[int(first)] if names else f"{first:g}"
    if not all(-1 <= value <= 2 for value in values):
        raise ValueError("its positions are not fractions of the image's size")
    if len(values) in (4, 5):  # A fifth number is a detector's confidence.
        x, y, width, height = values[:4]
        return _Object(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) < 6 or len(values) % 2:
        raise ValueError("a line is neither a box nor a polygon")
    xs, ys = values[::2], values[1::2]
    return _Object(name, (min(xs), min(ys), max(xs), max(ys)), [values])


def _apply(annotated: _Annotated, layout: str, rows: list[Row], findings: list[Finding]) -> None:
    """Set each image's label, box and mask, and report those that cannot have one."""
    every = [each for objects in annotated.values() for each in objects]
    classes, has_polygons = {each.name for each in every}, any(each.polygons for each in every)
    # Annotations of one class, or of bare numbers, say less than class folders do.
    says_little = len(classes) < 2 or all(map(str.isdigit, classes))
    gives_labels = not (says_little and any(row.label for row in class_folders(rows)))
    empty, mixed, unoutlined = [], [], []
    for row, objects in annotated.items():
        row.layout = layout
        names = {each.name for each in objects}
        if gives_labels and len(names) > 1:
            mixed.append(row.image)
        elif gives_labels:
            row.label = min(names, default=_BACKGROUND)
            empty += [] if names else [row.image]
        if boxes := [each.box for each in objects if each.box]:
            row.box = _enclosing_box(boxes, row.file)
        if has_polygons and all(each.polygons for each in objects):
            polygons = [polygon for each in objects for polygon in each.polygons]
            row.mask = MaskSource.of_polygons(row.file, polygons)
        elif has_polygons:
            unoutlined.append(row.image)
    for images, text in (
        (empty, f"Images in which nothing is annotated have the label {_BACKGROUND}"),
        (mixed, "Images with several classes have no label"),
        (unoutlined, "Images with an object that has no polygon have no mask"),
    ):
        if images:
            findings.append(Finding("warning", f"{text}: {len(images):,}.", tuple(images)))


def _enclosing_box(boxes: Sequence[Sequence[float]], picture: Path) -> Box | None:
    """Make the box, in whole pixels of the image as it is shown, that holds all of `boxes`."""
    try:
        with Image.open(picture) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            size = image.size[::-1] if is_turned else image.size
    except (OSError, ValueError, Image.DecompressionBombError):
        return None  # The cause is reported when the scan is read.
    whole = _in_pixels(boxes, size)
    parts = tuple(filter(None, (_in_pixels([box], size) for box in boxes)))
    return replace(whole, parts=parts) if whole and len(parts) > 1 else whole


def _in_pixels(boxes: Sequence[Sequence[float]], size: Sequence[int]) -> Box | None:
    # Fractions are saved with few digits, so a whole pixel comes back slightly off.
    ends = [[round(box[n] * size[n % 2], 2) for box in boxes] for n in range(4)]
    x0, y0 = (max(0, math.floor(min(each))) for each in ends[:2])
    x1, y1 = (min(size[n], math.ceil(max(each))) for n, each in enumerate(ends[2:]))
    return Box(x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None
