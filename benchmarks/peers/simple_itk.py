"""The usual SimpleITK recipes: a rigid and then an affine fit by mutual information, and N4."""

import nibabel
import numpy as np
from nilearn import datasets

from braincad.io.scan import Scan
from braincad.preprocessing.resampling import single_threaded_itk


def _image(itk, voxels: np.ndarray, affine: np.ndarray):
    image = itk.GetImageFromArray(np.asarray(voxels, np.float32).T)
    spacing = nibabel.affines.voxel_sizes(affine)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image


TEMPLATE = datasets.load_mni152_template(resolution=2)


def itk_affine(scan: Scan) -> np.ndarray:
    """From MNI millimetres to the scan's voxels."""
    with single_threaded_itk() as itk:
        fixed = _image(itk, TEMPLATE.get_fdata(), TEMPLATE.affine)
        moving = _image(itk, scan.voxels[0], scan.affine)
        mask = itk.BinaryDilate(fixed > 0.2, [3] * 3)

        def optimise(transform, shrinks: list[int]) -> None:
            method = itk.ImageRegistrationMethod()
            method.SetMetricAsMattesMutualInformation(32)
            method.SetMetricFixedMask(mask)
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentagePerLevel([0.02 * s**2 for s in shrinks], seed=1)
            method.SetInterpolator(itk.sitkLinear)
            method.SetOptimizerAsRegularStepGradientDescent(4.0, 0.01, 100)
            method.SetOptimizerScalesFromPhysicalShift()
            method.SetShrinkFactorsPerLevel(shrinks)
            method.SetSmoothingSigmasPerLevel(shrinks)
            method.SetInitialTransform(transform, inPlace=True)
            method.Execute(fixed, moving)

        moments = itk.CenteredTransformInitializerFilter.MOMENTS
        start = itk.CenteredTransformInitializer(fixed, moving, itk.Euler3DTransform(), moments)
        rigid = itk.Euler3DTransform(start)
        rigid.SetTranslation(np.add(rigid.GetTranslation(), [0, 0, 30]).tolist())  # for the neck
        optimise(rigid, [4, 2])
        affine = itk.AffineTransform(rigid.GetMatrix(), rigid.GetTranslation(), rigid.GetCenter())
        optimise(affine, [4, 2, 1])
    matrix = np.reshape(affine.GetMatrix(), (3, 3))
    found = nibabel.affines.from_matvec(matrix, np.array(affine.TransformPoint((0.0, 0.0, 0.0))))
    return np.linalg.solve(scan.affine, found)


def itk_bias(voxels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The gain that N4 finds with its default settings, on every second voxel."""
    with single_threaded_itk() as itk:
        image = itk.GetImageFromArray(voxels.clip(1e-3))
        inside = itk.GetImageFromArray(mask.astype(np.uint8))
        n4 = itk.N4BiasFieldCorrectionImageFilter()
        n4.Execute(itk.Shrink(image, [2] * 3), itk.Shrink(inside, [2] * 3))
        return np.exp(itk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)))
