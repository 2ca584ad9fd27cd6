"""Write the simulated data of a worked example into the working directory.

    python simulate.py audit|dementia|annotation

Every head is made from the MNI152 template, so no scan or record here is a real person's.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from braincad.cohort.simulated import simulate_patient


def save(pixels: np.ndarray, path: str, **options: int) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path, **options)


def audit(rng: np.random.Generator) -> None:
    """Write `download/`, with no ids, a leaky split, duplicates and a shortcut."""
    # The shortcut: one class is compressed more, as if it came from another source.
    for label, kind, quality in [("no_tumor", "healthy", 40), ("tumor", "tumour", 95)]:
        slices = [pixels for _ in range(12) for pixels, _ in simulate_patient(kind, 4, rng)]
        # The slices are split at random, so most patients land on both sides.
        for number, index in enumerate(rng.permutation(len(slices))):
            side = "Testing" if number % 4 == 0 else "Training"
            save(slices[index], f"download/{side}/{label}/{number}.jpg", quality=quality)

    for number in (1, 2, 3):  # Mirrored and enlarged duplicates of training images.
        with Image.open(f"download/Training/tumor/{number}.jpg") as image:
            duplicate = ImageOps.mirror(image).resize((200, 200))
        duplicate.save(f"download/Testing/tumor/{100 + number}.jpg")
    with Image.open("download/Training/tumor/5.jpg") as image:  # One image under both labels.
        image.save("download/Training/no_tumor/100.jpg")


def dementia(rng: np.random.Generator) -> None:
    """Write `subjects.csv`, with some of the columns of OASIS-1's sheet, and `slices/`."""
    rows = []
    for number in range(1, 45):
        name, young = f"SIM_{number:04}", number > 40
        rating = 0 if young or number % 2 else rng.choice([0.5, 1, 2], p=[0.5, 0.3, 0.2])
        slices = simulate_patient("atrophy" if rating else "healthy", 2, rng)
        for index, (pixels, _) in enumerate(slices, 1):
            save(pixels, f"slices/{name}/{index}.png")
        rows.append(
            {
                "ID": name,
                "M/F": rng.choice(["M", "F"]),
                "Age": rng.integers(20, 50) if young else rng.integers(60, 90),
                "Educ": rng.integers(1, 6),
                "CDR": rating,
                "eTIV": round(rng.normal(1480, 150)),
                "nWBV": round(rng.normal(0.71 if rating else 0.75, 0.03), 3),
            }
        )
    pd.DataFrame(rows).to_csv("subjects.csv", index=False)


def annotation(rng: np.random.Generator) -> None:
    """Write `boxes.csv`, with a loose box around the tumour of each of `scans/`, and `new/`."""
    rows = []
    for number in range(1, 15):
        label, gain = ("enhancing", 1) if number % 2 else ("non-enhancing", 0.25)
        for index, (pixels, lesion) in enumerate(simulate_patient("tumour", 2, rng), 1):
            image = f"{'scans' if number <= 12 else 'new'}/p{number}_{index}.png"
            save(np.where(lesion, gain * pixels, pixels), image)
            if number <= 12:
                y, x = np.nonzero(lesion)
                box = {"x0": x.min() - 2, "y0": y.min() - 2, "x1": x.max() + 3, "y1": y.max() + 3}
                rows.append({"image": image, "label": label, "patient": f"p{number}", **box})
    pd.DataFrame(rows).to_csv("boxes.csv", index=False)


EXAMPLES = {"audit": audit, "dementia": dementia, "annotation": annotation}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in EXAMPLES:
        sys.exit(f"Usage: python simulate.py {'|'.join(EXAMPLES)}")
    EXAMPLES[sys.argv[1]](np.random.default_rng(0))
