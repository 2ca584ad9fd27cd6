"""The experts that `auto` blends, and what each looks at. See docs/auto.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from braincad.features.cells import SIDE
from braincad.features.hog import MIRRORED
from braincad.features.local import GRADIENTS, MAPS, channels
from braincad.features.shapes import SHAPES
from braincad.predictors.blend import SPREAD, Code
from braincad.predictors.descriptors import Describer, Focus, Patches
from braincad.predictors.encoders import Encoder, Layout, MeanDescriptor, Mirrored


@dataclass(frozen=True)
class Examples:
    """Some training rows of `local` features, from which dictionaries and scales are learned."""

    rows: np.ndarray
    seed: int

    @property
    def pictures(self) -> np.ndarray:
        return self.rows.reshape(len(self.rows), -1, SIDE, SIDE)

    def channels(self, *names: str) -> np.ndarray:
        """Shaped (names, contrasts)."""
        return channels(names, self.pictures.shape[1] // len(MAPS))

    def fisher(self, names: Sequence[str], describer: Describer, **options: Any) -> Encoder:
        from braincad.estimators.solvers.dictionary import learn_fisher_vectors

        read = self.channels(*names).ravel()
        return learn_fisher_vectors(self.pictures, read, describer, seed=self.seed, **options)

    def code(self, encoder: Encoder, *, share: float, evening: float = 0) -> Code:
        """Scaled to add `share` to the distance between rows. `evening` 1 would standardise."""
        outputs = encoder(self.rows)
        variances = outputs.var(axis=0, dtype=float)
        variances += 1e-6 * np.mean(outputs**2) + 1e-12  # the rows may all be alike
        gain = (variances + 0.01 * variances.mean()) ** (-evening / 2)
        gain *= np.sqrt(share * SPREAD / 2 / (variances @ gain**2))
        return Code(encoder, outputs.mean(axis=0), gain.astype(np.float32))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    summary: str
    learn: Callable[[Examples], tuple[Code, ...]]
    gaussian: bool  # whether its kernel is Gaussian or linear
    penalty: float  # times the rows that a patient has, as these add little to each other


def _appearance(examples: Examples) -> tuple[Code, ...]:
    """Blind to left and right, so that a lesion on one side teaches both."""
    textures = examples.fisher(SHAPES, Patches(reach=0), components=18)
    # Maps run from 0 to 255, with tissue about 85. A depth of 33 is a tenth of the head's length.
    bright = _focus(examples, "erosion 1", count=48, scalp=(15.0, 36.0), softness=20.0)
    dark = _focus(examples, "dilation 1", count=24, scalp=(36.0, 64.0), softness=10.0, below=100.0)
    return (
        examples.code(textures, share=0.4),
        examples.code(_edges(examples), share=0.3),
        *_spots(examples, bright, words=32, shares=(0.5, 0.25)),
        *_spots(examples, dark, words=16, shares=(0.15, 0.1)),
    )


def _edges(examples: Examples) -> Encoder:
    patches = Patches(reach=48.0, window=3, block=2)
    encoder = examples.fisher(GRADIENTS, patches, second_order=False)
    order = np.arange(len(encoder.channels)).reshape(len(GRADIENTS), -1)[MIRRORED]
    return Mirrored(SIDE, encoder.channels, encoder, order.ravel())


def _focus(examples: Examples, solid: str, **settings: Any) -> Focus:
    within = np.arange(examples.channels(*SHAPES).size).reshape(len(SHAPES), -1)
    depth = int(within[SHAPES.index("depth"), 0])
    return Focus(reach=128.0, solid=within[SHAPES.index(solid)], depth=depth, **settings)


def _spots(
    examples: Examples, focus: Focus, *, words: int, shares: tuple[float, float]
) -> tuple[Code, Code]:
    """The kinds of cells in focus, and their mean."""
    kinds = examples.fisher(SHAPES, focus, whitening=0, words=words, second_order=False)
    mean = MeanDescriptor(SIDE, kinds.channels, focus)
    return examples.code(kinds, share=shares[0]), examples.code(mean, share=shares[1], evening=0.5)


def _grey_matter(examples: Examples) -> tuple[Code, ...]:
    return (examples.code(Layout(SIDE, examples.channels("grey")[0], 1), share=1),)


def _layout(examples: Examples) -> tuple[Code, ...]:
    maps = examples.channels("erosion 1", "ventricles")
    return tuple(examples.code(Layout(SIDE, each, 2), share=0.5) for each in maps)


RECIPES = (
    Recipe(
        name="appearance",
        summary="Gaussian kernel ridge regression on Fisher vectors of morphology, of gradients, "
        "and of the most solidly bright and dark places",
        learn=_appearance,
        gaussian=True,
        penalty=0.003,
    ),
    Recipe(
        name="grey matter",
        summary="ridge regression on a soft map of grey matter",
        learn=_grey_matter,
        gaussian=False,
        penalty=1.0,
    ),
    Recipe(
        name="layout",
        summary="ridge regression on maps of solid brightness and of wide fluid",
        learn=_layout,
        gaussian=False,
        penalty=0.3,
    ),
)
