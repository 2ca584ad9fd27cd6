"""What the names of files and folders tell: patients, visits, contrasts, masks and splits."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Literal

from braincad.cohort.manifest import Folders

SPLITS: dict[str, Literal["train", "test"]] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "val", "valid", "validation"), "test"),
}

# The patient ids of BIDS, OASIS, TCGA, BraTS, IXI and ADNI, and those such as patient7.
# Whatever follows one in a name is a visit or a slice.
_PATIENT_ID = re.compile(
    r"(?<![a-z0-9])(?:sub-[a-z0-9]+|OAS[12]_\d{4}|OAS[34]\d{4}|TCGA[-_][a-z0-9]{2}[-_][a-z0-9]{4}"
    r"|BraTS-[a-z]+-\d+|BraTS\d+_(?:[a-z0-9]+_)?\d+|IXI\d{3}|\d{3}_S_\d{4}"
    r"|(?:patient|subject|subj|sub|participant)[-_ ]?\d+[a-z]?)(?![a-z0-9])",
    re.IGNORECASE,
)
_PATIENT_FOLDER = re.compile(r"(?i)(?:case|pat|pt|p|id)[-_ ]?\d+(?![a-z0-9])")
# The ids of a visit in OASIS, TCGA, BraTS and BIDS. Elsewhere _MR001 may well number the person.
_VISIT_ID = re.compile(
    r"(?i)(OAS[12]_\d{4})_MR\d+|(OAS[34]\d{4})_MR_d\d+|(TCGA_\w\w_\w{4})_\d{8}"
    r"|(BraTS-\w+-\d+)-\d{3}|(.+)_ses-[a-z0-9]+"
)
_CONTRAST_SPELLINGS = {
    "t1": r"t1[wn]?(?:[-_]?pre)?",
    "t1ce": r"t1w?[-_]?(?:c|ce|gd|post)",
    "t2": r"t2w?",
    "flair": r"(?:t2w?[-_]?)?flair|t2f",
    "pd": r"pdw?",
}
CONTRASTS = tuple(_CONTRAST_SPELLINGS)  # In the order of a scan's channels.
# Longer names come first, or t1_ce would be taken for t1. PD is also Parkinson's disease, so it
# counts only where a contrast usually stands: at the end.
_CONTRAST = re.compile(
    "(?i)(?<![a-z0-9])(?:"
    + "|".join(f"(?P<{name}>{_CONTRAST_SPELLINGS[name]})" for name in ("t1ce", "flair", "t1", "t2"))
    + f"|(?P<pd>{_CONTRAST_SPELLINGS['pd']})$)(?![a-z0-9])"
)
MASK_WORD = re.compile(
    r"(?<![a-z])(?:(?:lesion|tumou?r)[-_]?)?masks?(?![a-z])|^seg(?:mentation)?(?![a-z])"
    r"|(?<![a-z])(?:(?:lesion|tumou?r)[-_]?)?(?:seg|segmentation|labels?|gt)$"
    r"|(?<=t1w_)lesion$|(?-i:^OT(?:MultiClass)?$)",
    re.IGNORECASE,
)
_ANATOMY = r"brain|head|deface|skull|parenchyma|tissues?|(?<![a-z])(?:wm|gm|csf)"
# The mask or segmentation of anatomy, as opposed to a lesion's.
HEAD_MASK = re.compile(rf"(?i)(?:{_ANATOMY})[-_]?(?:mask|seg(?:mentation)?$)")
ANATOMY_WORD = re.compile(
    rf"(?i)(?:{_ANATOMY}|ventricles?|hippo[a-z]*|[adf]seg|synthseg|pveseg|parc|atlas|ribbon)"
    r"(?![a-z])(?![-_ ]?(?:tumou?r|lesion))"
)
_UNLABELLED_FOLDER = re.compile(
    r"(?i)(?:.*[-_ ])?(?:pred|preds|predict(?:ions?)?|inference|un(?:labell?ed|sorted|classified)"
    r"|no[-_ ]?labels?|not[-_ ]?labell?ed|to[-_ ]?(?:predict|label|classify))"
    r"(?:[-_ ]?(?:images?|scans?|data|set))?"
)
_MASK_FOLDER = re.compile(
    r"(?i)(?:.*[-_ ])?masks?|seg|segs|segmentations?|labels(?:tr|ts)?|gt|ground[-_ ]?truths?"
)
_VIEW = re.compile(r"(?i)(?<![a-z])(?:axial|coronal|sagg?itt?al|transvers|augment)[a-z]*")
_IMAGE_WORD = r"images?|imgs?|scans?|volumes?|slices?"
_GENERIC_WORD = re.compile(
    rf"(?i)(?:{_CONTRAST_SPELLINGS['t1ce']}|{_CONTRAST_SPELLINGS['flair']}|{_IMAGE_WORD}"
    r"|images(?:tr|ts)|data|dataset|files|mri?|anat|raw|original"
    r"|(?:pre)?processed|augmented|aug|cropped|resized|png|jpe?g|tiff?|nii|nifti|dicom|dcm|[23]d"
    r"|axial|ax|coronal|cor|sagittal|sag|transverse|tra|view|plane|batch|part|fold|set|site|series"
    rf"|ses|session|visit|baseline|follow.?up|pre|post|{'|'.join(_CONTRAST_SPELLINGS.values())})"
    r"(?![a-z])"
)
_NUMBERING = re.compile(r"[-_ ]?\d*[-_ ]?")
_DIGITS = re.compile(r"([0-9]+)")
_TOKEN = re.compile(r"[^\W_]+")


def tokens(name: str) -> tuple[str, ...]:
    """Split a name into its runs of letters and digits, in lower case."""
    return tuple(_TOKEN.findall(name.casefold()))


@lru_cache(1024)
def natural_key(name: str) -> tuple[tuple[str, ...], str]:
    """Return a key that sorts slice_2 before slice_10."""
    pieces = _DIGITS.split(name.casefold())
    pieces[1::2] = [digits.zfill(40) for digits in pieces[1::2]]
    return tuple(pieces), name


def without_common_folders(paths: Sequence[Folders]) -> list[Folders]:
    """Drop the folders with which all paths begin. Stray files at the top do not count."""
    levels = zip(*set(paths) - {()}, strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [path[shared:] for path in paths]


@lru_cache(1024)
def patient_id_in(name: str, *, folder: bool = False) -> str | None:
    """Find a patient id in a name. Short forms such as p7 count only in that of a `folder`."""
    match = _PATIENT_ID.search(name) or (_PATIENT_FOLDER.match(name) if folder else None)
    return match[0] if match else None


@lru_cache(1024)
def without_visit(identifier: str) -> str:
    """Drop the visit from an id of a published form: OAS1_0061_MR2 becomes OAS1_0061."""
    match = _VISIT_ID.fullmatch(identifier)
    return next(filter(None, match.groups())) if match else identifier


def split_contrast(stem: str) -> tuple[str, str | None]:
    """Return a file's name without its contrast, and the contrast's standard name or None."""
    match = _CONTRAST.search(stem)
    if not match:
        return stem, None
    rest = stem[: match.start()] + stem[match.end() :]
    return rest.strip("-_ ."), match.lastgroup


@lru_cache(1024)
def is_mask_name(stem: str) -> bool:
    """Tell whether a file's name has a word such as mask or seg."""
    return bool(MASK_WORD.search(stem))


@lru_cache(1024)
def is_mask_folder(name: str) -> bool:
    """Tell whether a folder has a name such as masks or labelsTr."""
    return bool(_MASK_FOLDER.fullmatch(name)) and not is_unlabelled_folder(name)


@lru_cache(1024)
def is_unlabelled_folder(name: str) -> bool:
    """Tell whether a folder has a name such as pred or unlabelled."""
    return bool(_UNLABELLED_FOLDER.fullmatch(name))


def is_image_word(word: str) -> bool:
    """Tell whether a word only says that something is an image."""
    return bool(re.fullmatch(rf"{_IMAGE_WORD}|imagest[rs]", word, re.IGNORECASE))


def is_generic(folder: str) -> bool:
    """Tell whether a folder is named for a view, format or batch, and so for no one patient."""
    before, *after = _GENERIC_WORD.split(folder)
    return bool(after) and not before and all(map(_NUMBERING.fullmatch, after))


def without_view(folder: str) -> str:
    """Drop the view or contrast from a folder's name: alice_axial and alice_T2 become alice."""
    return split_contrast(_VIEW.sub("", folder))[0].strip("-_ ")
