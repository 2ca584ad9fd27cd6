import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from braincad.errors import InputError
from braincad.estimators.fisher import FisherEncoder

LAYOUT = (2, 6, 6)
ROWS = np.random.default_rng(0).normal(size=(30, 72))


def test_the_vectors_are_centred_and_exported():
    encoder = FisherEncoder(words=4, layout=LAYOUT)
    vectors = encoder.fit_transform(ROWS)
    np.testing.assert_allclose(vectors.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_array_equal(encoder.export()(ROWS), vectors)
    np.testing.assert_array_equal(clone(encoder).fit_transform(ROWS), vectors)


def test_a_window_is_cut_to_the_size_of_the_images():
    encoder = FisherEncoder(words=1, window=5, layout=(8, 3, 3)).fit(ROWS)
    assert encoder.encoder_.sampler.window == 3
    assert np.isfinite(encoder.transform(ROWS)).all()


def test_it_needs_a_layout_and_a_fit():
    with pytest.raises(InputError, match="needs features that are pictures"):
        FisherEncoder().fit(ROWS)
    with pytest.raises(NotFittedError):
        FisherEncoder(layout=LAYOUT).transform(ROWS)
