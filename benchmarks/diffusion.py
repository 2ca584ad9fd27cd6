"""Anisotropic diffusion beside MedPy's (pip install medpy).

Usage: python benchmarks/diffusion.py DATA
"""

import sys
import time
import timeit
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from medpy.filter.smoothing import anisotropic_diffusion as medpy_diffusion
from PIL import Image

from braincad.imaging import anisotropic_diffusion

ITERATIONS, KAPPA, STEP = 15, 0.1, 0.125


def milliseconds(work):
    return 1000 * min(timeit.repeat(work, timer=time.process_time, number=1, repeat=7))


def main(data):
    picture = np.asarray(Image.open(data / "figshare-tumours/images/0001.png"))
    volume = np.asarray(nibabel.load(data / "lgg/TCGA_CS_4941_flair.nii.gz").dataobj).T
    print("| Image | Conductance | Ours, ms | MedPy, ms | Speed-up | Largest difference |")
    print("|---|---|---|---|---|---|")
    for pixels, spacing in ((picture, None), (volume, (5, 1, 1))):
        image = np.ascontiguousarray(pixels / 255, dtype=np.float32)
        for conductance, option in (("rational", 2), ("exponential", 1)):
            ours = partial(
                anisotropic_diffusion,
                image,
                iterations=ITERATIONS,
                kappa=KAPPA,
                step=STEP,
                conductance=conductance,
                spacing=spacing,
            )
            peer = partial(medpy_diffusion, image, ITERATIONS, KAPPA, STEP, spacing, option)
            difference = np.abs(ours() - peer()).max()
            fast, slow = milliseconds(ours), milliseconds(peer)
            print(
                f"| {'x'.join(map(str, image.shape))} | {conductance} | {fast:.2f} | {slow:.1f} "
                f"| {slow / fast:.1f}x | {difference:.0e} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
