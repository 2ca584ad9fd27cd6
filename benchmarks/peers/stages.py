"""The nearest thing to each stage in scikit-learn, scikit-image and PyWavelets."""

import numpy as np
import pywt
from PIL import Image
from skimage.feature import hog
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, FastICA, KernelPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.kernel_ridge import KernelRidge
from sklearn.manifold import Isomap, LocallyLinearEmbedding
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier


def _resized(pixels, side):
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR))


def _packets(pixels):
    tree = pywt.WaveletPacket2D(_resized(pixels, 256), "haar")
    energies = [node.data**2 / np.sum(node.data**2) for node in tree.get_level(2)]
    return [-np.sum(each * np.log(each + 1e-30)) for each in energies]


# These only resize the image, where braincad also finds the head and scales its brightness.
FEATURES = {
    "dwt": lambda pixels: pywt.wavedec2(_resized(pixels, 256), "haar", level=3),
    "hog": lambda pixels: hog(_resized(pixels, 128), orientations=8),
    "dwpt": _packets,
}


def _on_indicators(regressor):
    class OnIndicators(regressor):
        def fit(self, rows, labels):
            return super().fit(rows, np.eye(labels.max() + 1)[labels])

    return OnIndicators


def _gamma(settings, rows):
    return settings.get("gamma", 0.25) / rows.var(axis=0).sum()


def _after_pca(manifold):
    return lambda s, rows: make_pipeline(
        PCA(50), manifold(n_neighbors=s["neighbours"], n_components=s["components"])
    )


# From a stage's settings and its training rows to an estimator.
ESTIMATORS = {
    "pca": lambda s, rows: PCA(s["components"]),
    "lda": lambda s, rows: make_pipeline(PCA(s["principal"]), LinearDiscriminantAnalysis()),
    "pls": lambda s, rows: _on_indicators(PLSRegression)(s["components"], scale=False),
    "ica": lambda s, rows: make_pipeline(PCA(s["components"]), FastICA(max_iter=100)),
    "lsa": lambda s, rows: TruncatedSVD(s["components"]),
    "kpca": lambda s, rows: KernelPCA(s["components"], kernel="rbf", gamma=_gamma(s, rows)),
    "isomap": _after_pca(Isomap),
    "lle": _after_pca(LocallyLinearEmbedding),
    "ttest": lambda s, rows: SelectKBest(k=s["features"]),
    "rfe": lambda s, rows: make_pipeline(
        SelectKBest(k=s["pool"]),
        RFE(LinearSVC(C=0.01, tol=1e-2), n_features_to_select=s["features"], step=0.25),
    ),
    "svm": lambda s, rows: SVC(C=s["C"], gamma=_gamma(s, rows)),
    "lssvm": lambda s, rows: _on_indicators(KernelRidge)(
        1 / s["C"], kernel="rbf", gamma=_gamma(s, rows)
    ),
    "j48": lambda s, rows: DecisionTreeClassifier(criterion="entropy", min_samples_leaf=s["leaf"]),
    "knn": lambda s, rows: KNeighborsClassifier(s["k"]),
    "rf": lambda s, rows: RandomForestClassifier(s["trees"]),
    "nb": lambda s, rows: GaussianNB(),
}
