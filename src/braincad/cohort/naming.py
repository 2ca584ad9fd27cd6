"""What the names of files and folders tell: people, contrasts, masks and halves of a split."""

import re
from functools import lru_cache
from typing import Literal

SPLITS: dict[str, Literal["train", "test"]] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "val", "valid", "validation"), "test"),
}

# The public collections' ways to name a person. What follows in the name is a visit or a slice.
_SCHEME = re.compile(
    r"(?<![a-z0-9])(?:sub-[a-z0-9]+|OAS[12]_\d{4}|OAS[34]\d{4}|TCGA[-_][a-z0-9]{2}[-_][a-z0-9]{4}"
    r"|BraTS-[a-z]+-\d+|BraTS\d+_(?:[a-z0-9]+_)?\d+|IXI\d{3}|\d{3}_S_\d{4}"
    r"|(?:patient|subject|subj|sub|participant)[-_ ]?\d+[a-z]?)(?![a-z0-9])",
    re.IGNORECASE,
)
_PATIENT_FOLDER = re.compile(r"(?i)(?:case|pat|pt|p|id)[-_ ]?\d+(?![a-z0-9])")
_VISIT = re.compile(
    r"(?i)(?<=[a-z0-9])(?:[-_ ](?:MR|ses-?|session|visit)[-_ ]?\d+|_ses-[a-z0-9]+|_MR_d\d+)$"
    r"|(?<=^\d)\.0$|(?<=\d\d)\.0$"  # a data frame with a gap turns the id 12 into 12.0
)
_NUMBERED_VISIT = re.compile(r"(?i)(TCGA_\w\w_\w{4})_\d{8}|(BraTS-\w+-\d+)-\d{3}")
_CONTRAST_NAMES = {  # in the order of a scan's channels
    "t1": r"t1[wn]?(?:[-_]?pre)?",
    "t1ce": r"t1w?[-_]?(?:c|ce|gd|post)",
    "t2": r"t2w?",
    "flair": r"(?:t2w?[-_]?)?flair|t2f",
    "pd": r"pdw?",
}
# Longer names first, or t1_ce would be taken for t1. PD is also Parkinson's disease, so it
# counts only where a contrast usually stands: at the end.
_CONTRAST = re.compile(
    "(?i)(?<![a-z0-9])(?:"
    + "|".join(f"(?P<{name}>{_CONTRAST_NAMES[name]})" for name in ("t1ce", "flair", "t1", "t2"))
    + f"|(?P<pd>{_CONTRAST_NAMES['pd']})$)(?![a-z0-9])"
)
_MASK = re.compile(
    r"(?<![a-z])(?:(?:lesion|tumou?r)[-_]?)?masks?(?![a-z])|^seg(?:mentation)?(?![a-z])"
    r"|(?<![a-z])(?:seg|segmentation|labels?|gt|lesion(?<=t1w_lesion))$|(?-i:^OT(?:MultiClass)?$)",
    re.IGNORECASE,
)
_HEAD_MASK = re.compile(r"(?i)(?:brain|head|deface)[-_]?mask")
_MASK_FOLDER = re.compile(
    r"(?i)(?:.*[-_ ])?masks?|seg|segs|segmentations?|labels(?:tr|ts)?|gt|ground[-_ ]?truths?"
)
_VIEW = re.compile(r"(?i)(?<![a-z])(?:axial|coronal|sagg?itt?al|transvers|augment)[a-z]*")
_IMAGE_WORD = r"images?|imgs?|scans?|volumes?|slices?"
_GENERIC_WORD = re.compile(
    rf"(?i)(?:{_CONTRAST_NAMES['t1ce']}|{_CONTRAST_NAMES['flair']}|{_IMAGE_WORD}"
    r"|images(?:tr|ts)|data|dataset|files|mri?|anat|raw|original"
    r"|(?:pre)?processed|augmented|aug|cropped|resized|png|jpe?g|tiff?|nii|nifti|dicom|dcm|[23]d"
    r"|axial|ax|coronal|cor|sagittal|sag|transverse|tra|view|plane|batch|part|fold|set|site|series"
    rf"|ses|session|visit|baseline|follow.?up|pre|post|{'|'.join(_CONTRAST_NAMES.values())})"
    r"(?![a-z])"
)
_NUMBERING = re.compile(r"[-_ ]?\d*[-_ ]?")
_DIGITS = re.compile(r"([0-9]+)")
_WORD = re.compile(r"[^\W_]+")


def words(name: str) -> tuple[str, ...]:
    """A name's runs of letters and digits, in lower case."""
    return tuple(_WORD.findall(name.casefold()))


@lru_cache(1024)
def natural_key(name: str) -> tuple[tuple[str, ...], str]:
    """Sorts slice_2 before slice_10."""
    pieces = _DIGITS.split(name.casefold())
    pieces[1::2] = [digits.zfill(40) for digits in pieces[1::2]]
    return tuple(pieces), name


def person_in(name: str, *, folder: bool = False) -> str | None:
    """The id of a person, if the name of a file or folder plainly holds one."""
    match = _SCHEME.search(name) or (_PATIENT_FOLDER.match(name) if folder else None)
    return match[0] if match else None


@lru_cache(1024)
def without_visit(identifier: str) -> str:
    """OAS1_0061_MR2 is a visit of OAS1_0061."""
    if match := _NUMBERED_VISIT.fullmatch(identifier):
        return match[1] or match[2]
    return _VISIT.sub("", identifier)


def split_contrast(stem: str) -> tuple[str, str | None]:
    """A file's name without its contrast, and the contrast's usual name."""
    match = _CONTRAST.search(stem)
    if not match:
        return stem, None
    given_agent = match.lastgroup == "t1" and "_ce-" in stem  # as BIDS marks it
    rest = stem[: match.start()] + stem[match.end() :]
    return rest.strip("-_ ."), "t1ce" if given_agent else match.lastgroup


def contrast_rank(contrast: str) -> int:
    return list(_CONTRAST_NAMES).index(contrast)


def masked_name(stem: str) -> str | None:
    """A mask's name without the word that marks it, or None for a name that is no mask's."""
    rest, marks = _MASK.subn("", stem)
    return rest if marks else None


def is_head_mask(stem: str) -> bool:
    return bool(_HEAD_MASK.search(stem))


@lru_cache(1024)
def is_mask_folder(name: str) -> bool:
    return bool(_MASK_FOLDER.fullmatch(name))


def is_generic(folder: str) -> bool:
    """Whether a folder is named for a view, format or the like, and so for no one person."""
    before, *after = _GENERIC_WORD.split(folder)
    return bool(after) and not before and all(map(_NUMBERING.fullmatch, after))


def without_view(folder: str) -> str:
    """alice_axial and alice_T2 are both alice's."""
    return split_contrast(_VIEW.sub("", folder))[0].strip("-_ ")


def is_image_word(word: str) -> bool:
    return bool(re.fullmatch(rf"{_IMAGE_WORD}|imagest[rs]", word, re.IGNORECASE))
