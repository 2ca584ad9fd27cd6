"""Draw scans for reports, so that users can check by eye what was read, registered and segmented.

Each function reads again the few scans that it shows, and gives JPEG files.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from braincad.cohort.cohort import Cohort, Entry
from braincad.errors import ScanError
from braincad.features.extraction import Measurement, process_scans
from braincad.io.source import ScanSource
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.resampling import grid, resample
from braincad.qc.lettering import jpeg, lettered, side_letters
from braincad.qc.mask_pictures import draw_mask
from braincad.qc.reading import summarise_registrations
from braincad.report.records import Card, MaskGallery, RegistrationGallery
from braincad.runtime.cache import Arrays
from braincad.runtime.workers import map_if_slow
from braincad.segmentation import regions
from braincad.segmentation.metrics import MeasuredMask, reference_labels

THUMBNAIL_SIZE = 160

_CONTACT_SHEET_SCANS, _CONTACT_SHEET_LABELS = 72, 18
_MEAN_IMAGE_SCANS, _MEAN_IMAGE_SIZE = 60, 192
_TYPICAL_MASKS = 8

_MAX_REGISTRATIONS = 60
_PANEL_SIZE, _PANEL_PIXEL_MM = 150, 1.5
_PANEL_CENTRE = np.array([10.0, -18.0, 14.0])  # In MNI space. All three planes cut the ventricles.
_PANEL_AXES = (  # The directions of the columns and rows: axial, coronal and sagittal.
    ([-1, 0, 0], [0, -1, 0]),
    ([-1, 0, 0], [0, 0, -1]),
    ([0, -1, 0], [0, 0, -1]),
)
_BRAIN_COLOUR, _VENTRICLE_COLOUR = (255, 150, 30), (40, 200, 255)


def for_display(pixels: np.ndarray) -> np.ndarray:
    """Scale a standard slice to run from 0 to 255, with its brightest few pixels clipped."""
    return (255 * pixels / (np.percentile(pixels, 99.5) or 1)).clip(0, 255)


def evenly_spaced(count: int, limit: int) -> list[int]:
    """Pick up to `limit` indices below `count`, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()


def thumbnail(preprocessor: Preprocessor, source: ScanSource) -> bytes:
    """Draw the middle standard slice of a scan."""
    scan = preprocessor.read(source)
    pixels = for_display(scan.middle_slice(THUMBNAIL_SIZE))
    return jpeg(lettered(pixels, side_letters(scan.scan), size=13))


def mean_image(cohort: Cohort, preprocessor: Preprocessor) -> np.ndarray:
    """Average the middle standard slices of a sample of the cohort."""
    sources = cohort["source"][evenly_spaced(len(cohort), _MEAN_IMAGE_SCANS)]
    scans = map(preprocessor.read, sources)
    return np.mean([scan.middle_slice(_MEAN_IMAGE_SIZE) for scan in scans], 0)


def contact_sheet(cohort: Cohort, preprocessor: Preprocessor, *, jobs: int | None) -> list[Card]:
    """Draw some scans of each class as a model will see them."""
    # A label such as age has too many values to show them all.
    labels = [
        cohort.classes[at] for at in evenly_spaced(len(cohort.classes), _CONTACT_SHEET_LABELS)
    ]
    n_each = min(_CONTACT_SHEET_SCANS // len(labels), 12 if len(labels) > 1 else 36)
    shown: list[Entry] = []
    for label in labels:
        members = np.flatnonzero(cohort["label"] == label)
        shown += [cohort.entries[at] for at in members[evenly_spaced(len(members), n_each)]]
    sources = [entry.source for entry in shown]
    drawn = map_if_slow(partial(thumbnail, preprocessor), sources, jobs=jobs, title="Drawing")
    return [
        Card({"image": entry.image, "label": entry.label, "patient": entry.patient}, picture)
        for entry, picture in zip(shown, drawn, strict=True)
    ]


def registration_gallery(cohort: Cohort, *, jobs: int | None) -> RegistrationGallery | None:
    """Draw the worst registrations under the template's outline. Without volumes, give None."""
    volumes = summarise_registrations(cohort)
    if not volumes:
        return None
    worst = sorted(
        volumes,
        key=lambda at: (not volumes[at].status.problem, volumes[at].match, volumes[at].image),
    )[:_MAX_REGISTRATIONS]
    drawn = process_scans(
        [(source, None) for source in cohort["source"][worst]],
        Preprocessor(),
        measurements=[Measurement("registration picture", 2, _draw_registration)],
        jobs=jobs,
    )
    pictures = [
        (volumes[at], result.measured["jpeg"].tobytes())
        for at, result in zip(worst, drawn, strict=True)
        if not isinstance(result, ScanError)
    ]
    return RegistrationGallery(list(volumes.values()), pictures)


def _draw_registration(scan: PreprocessedScan) -> Arrays:
    """Draw three planes through a volume. A failure is shown as its file has it, unmarked."""
    stack, head = scan.first_contrast
    voxels = (stack.T - head.background) / (head.bright - head.background or 1)
    found = scan.registration if scan.registration and not scan.registration.failed else None
    planes = _three_planes(voxels, found.affine if found else _fit_head_into_panel(scan))
    picture = np.dstack([255 * planes.clip(0, 1) ** 0.8] * 3)
    if found:
        for colour, border in _template_borders().items():
            picture[border] = colour
        # The first two of the three panels run from right to left.
        sides = side_letters(scan.scan)
        texts = [(text, ((x + panel) / 3, y)) for text, (x, y) in sides for panel in (0, 1)]
        picture = lettered(picture, texts, size=13)
    return {"jpeg": np.frombuffer(jpeg(picture), np.uint8)}


def _fit_head_into_panel(scan: PreprocessedScan) -> np.ndarray:
    """Make an affine like a registration's, which only scales and centres the head."""
    box = scan.head_box[::-1]
    steps = 1.2 * regions.lengths(box) * [-1, -1, 1] / (_PANEL_SIZE * _PANEL_PIXEL_MM)
    return grid(steps, regions.centre(box) - steps * _PANEL_CENTRE)


def _three_planes(voxels: np.ndarray, mni_to_voxels: np.ndarray) -> np.ndarray:
    """Resample the axial, coronal and sagittal panels, and put them side by side."""
    voxels = np.asfortranarray(voxels)  # This is SimpleITK's order, so it is copied only once.
    panels = []
    for columns, rows in _PANEL_AXES:
        to_mni = np.eye(4)
        to_mni[:3, :3] = _PANEL_PIXEL_MM * np.column_stack([columns, rows, np.cross(columns, rows)])
        to_mni[:3, 3] = _PANEL_CENTRE - to_mni[:3, :3] @ [_PANEL_SIZE / 2, _PANEL_SIZE / 2, 0]
        panel = resample(voxels, mni_to_voxels @ to_mni, (_PANEL_SIZE, _PANEL_SIZE, 1))
        panels.append(panel[..., 0].T)
    return np.hstack(panels)


@cache
def _template_borders() -> dict[tuple[int, int, int], np.ndarray]:
    """Trace the template's brain and ventricles in the three panels, by their colours."""
    from skimage.segmentation import find_boundaries

    from braincad.preprocessing.registration import template

    atlas = template()
    to_voxels = np.linalg.inv(atlas.affine)
    outside = _three_planes(atlas.outside, to_voxels)  # In millimetres from the brain's surface.
    tissue = _three_planes(atlas.grey + atlas.white, to_voxels)
    return {
        _BRAIN_COLOUR: find_boundaries(outside < 0, mode="outer"),
        _VENTRICLE_COLOUR: find_boundaries((tissue < 0.4) & (outside < -22), mode="outer"),
    }


def mask_gallery(
    entries: Sequence[Entry], masks: Sequence[MeasuredMask], n_worst: int = _TYPICAL_MASKS
) -> MaskGallery | None:
    """Draw the `n_worst` masks on their scans, and a few of the rest. Without masks, give None."""
    if not masks:
        return None
    ranked = sorted(zip(entries, masks, strict=True), key=lambda pair: pair[1].rank)
    worst, rest = ranked[:n_worst], ranked[n_worst:]
    # The first of the rest is hardly better than the worst, so it is the one to leave out.
    typical = [rest[at] for at in evenly_spaced(len(rest), _TYPICAL_MASKS + 1)[-_TYPICAL_MASKS:]]
    draw = partial(draw_mask, shade_labels=bool(reference_labels(masks)))
    return MaskGallery(
        [(mask, draw(entry, mask)) for entry, mask in worst],
        [(mask, draw(entry, mask)) for entry, mask in typical],
    )
