"""Each paper's comparison, as a table of methods."""

from braincad.report.records import Suite


def _between_pixels_and_svm(*reducers: str) -> dict[tuple[str, str], str]:
    return {(reducer, ""): f"pixels+{reducer}+svm" for reducer in reducers}


_FIVE_CLASSIFIERS = {
    "J48": "j48",
    "kNN": "knn",
    "Random forest": "rf",
    "LS-SVM (polynomial)": "lssvm:kernel=polynomial",
    "LS-SVM (RBF)": "lssvm",
}
_SEGMENTERS_AND_REDUCERS = {
    "Contour + ICA": "lgdf-texture+ica",
    "Fuzzy c-means + ICA": "fcm-texture+ica",
    "Otsu + PCA": "otsu-texture+pca",
}

SUITES = {
    "dwt-pca-classifiers": Suite(
        "five classifiers by number of principal components, and the paper's comparators",
        {
            (row, str(count)): f"dwt:envelope=0+pca:components={count}+{classifier}"
            for row, classifier in _FIVE_CLASSIFIERS.items()
            for count in (5, 10, 15, 20)
        }
        | {
            ("Ripplet + LS-SVM", "20"): "ripplet+pca:components=20+lssvm",
            ("Wavelet packets + GEPSVM", "20"): "dwpt+pca:components=20+gepsvm",
        },
        varies="Principal components",
    ),
    "dr-kpls": Suite(
        "downsized kernel PLS against five other reducers",
        _between_pixels_and_svm("lda", "pls", "pca", "kpca", "kpls", "drkpls"),
        folds=10,
    ),
    "stepwise-lda": Suite(
        "stepwise LDA against ten other reducers",
        _between_pixels_and_svm(
            "swlda", "ica", "isomap", "kpca", "lsa", "pls", "mdr", "lle", "mpca", "mlda", "sde"
        ),
    ),
    "pca-vs-svm": Suite(
        "eigenbrains against linear and RBF SVMs, with and without feature selection",
        {
            ("Eigenbrains, nearest neighbour", ""): "pixels+pca+knn:k=1",
            ("Pixels, linear SVM", ""): "pixels+none+svm:kernel=linear",
            ("Pixels, RBF SVM", ""): "pixels+none+svm",
            ("Texture, linear SVM", ""): "texture+none+svm:kernel=linear",
            ("Texture, RBF SVM", ""): "texture+none+svm",
            ("Texture, t-test, RBF SVM", ""): "texture+ttest+svm",
            ("Texture, forward selection, RBF SVM", ""): "texture+forward+svm",
            ("Texture, recursive elimination, RBF SVM", ""): "texture+rfe+svm",
            ("Eigenbrains, naive Bayes", ""): "pixels+pca+nb",
        },
    ),
    "contour-ica-ksvm": Suite(
        "three ways to outline and describe a tumour, by four SVM kernels",
        {
            (row, kernel): f"{stages}+svm:kernel={kernel}"
            for row, stages in _SEGMENTERS_AND_REDUCERS.items()
            for kernel in ("linear", "quadratic", "polynomial", "rbf")
        },
        varies="SVM kernel",
    ),
}
