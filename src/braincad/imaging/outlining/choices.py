"""The outlining methods by name. Reading them loads no compiler."""

from braincad.errors import InputError, listing

METHODS = {
    "auto": "edges and grey levels along rays in a slice, and histograms in a volume",
    "lgdf": "the local Gaussian distribution fitting contour, after anisotropic diffusion",
    "otsu": "Otsu's threshold",
    "fcm": "fuzzy c-means with three clusters",
}


def check_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"There is no outlining method {name!r}. Choose from {listing(METHODS)}.")
