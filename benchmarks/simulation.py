"""Cohorts of any size, from seeds that nothing was tuned on."""

from functools import partial

import nibabel
import numpy as np
from nilearn.datasets import load_mni152_template
from PIL import Image
from scipy import ndimage

from braincad.cohort.simulated import CLASSES, simulate_patient
from braincad.runtime.output import csv_text
from braincad.runtime.workers import map_batches


def write_slices(folder, number):
    label, rows = CLASSES[number % 3], []
    rng = np.random.default_rng([2027, number])
    for index, (pixels, _) in enumerate(simulate_patient(label, 10, rng)):
        name = f"{number}-{index}.png"
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name, compress_level=1)
        rows.append({"image": name, "label": label, "patient": number})
    return rows


def write_volume(folder, number):
    """The template with a texture of its own, and in every second patient a bright ball."""
    rng, template = np.random.default_rng(number), load_mni152_template()
    voxels, affine = template.get_fdata(dtype=np.float32), template.affine
    texture = ndimage.gaussian_filter(rng.standard_normal((50, 59, 48), np.float32), 0.7)
    for axis, length in enumerate(voxels.shape):
        texture = texture.repeat(4, axis).take(range(length), axis)
    voxels = voxels * (1 + 0.3 * texture)
    if number % 2:
        x, y, z = rng.integers([60, 70, 70], [110, 130, 100])
        ball = np.linalg.norm(np.indices((25, 25, 25)) - 12, axis=0) < 12
        voxels[x : x + 25, y : y + 25, z : z + 25][ball] = 1.3
    name = f"{number}.nii"
    nibabel.Nifti1Image((150 * voxels).clip(0, 255).astype(np.uint8), affine).to_filename(
        folder / name
    )
    return [{"image": name, "label": ("healthy", "tumour")[number % 2], "patient": number}]


def write_cohort(folder, write, patients):
    """Write each patient's scans with `write`, and return their table."""
    parts = map_batches(partial(write, folder), range(patients), size=25, jobs=None)
    (folder / "scans.csv").write_text(csv_text([row for part in parts for row in part]))
    return folder / "scans.csv"
