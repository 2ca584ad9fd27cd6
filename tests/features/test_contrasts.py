import numpy as np
import pytest

from braincad.features.catalogue import EXTRACTORS
from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor


@pytest.mark.parametrize("name", ["texture", "dwpt", "ripplet"])
def test_a_row_describes_each_contrast_in_turn(name):
    image = np.pad(np.random.default_rng(0).uniform(50, 200, (40, 30)), 12)
    one, two = (
        EXTRACTORS[name](PreprocessedScan(Scan.from_picture(pixels), Preprocessor()))
        for pixels in (image, np.dstack([image, image]))
    )
    assert len(one) == 1
    assert np.isfinite(one).all()
    np.testing.assert_allclose(two, np.hstack([one, one]), rtol=1e-4, atol=1e-6)
