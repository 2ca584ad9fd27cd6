"""What a file's name or a DICOM description tells of its sequence, processing and visit."""

import re
from collections.abc import Iterable
from functools import lru_cache

from braincad.cohort.layouts import naming

# Each pattern is matched as whole words, in a name whose words are separated by single spaces.
_STRUCTURAL = {
    "flair": r"(?<!t1 )(?<!t1w )(?:t2w?|3d)?flair|t2f|dark ?fluid",  # "T1 FLAIR" is T1-weighted.
    "t1": r"(?:[23]d|s)?t1(?:[wn]|wi|w?(?:pre|c|ce|gd|post)|3d)?|(?:me)?mp ?rage|(?:ir)?f?spgr"
    r"|bravo|unit1",
    "t2": r"(?:[23]d|s)?t2(?:w|wi)?",
    "pd": r"pdw|pd$|pd(?= (?:[ft]?se|ax|tra|cor|sag))",  # PD is also Parkinson's disease.
}
_NOT_STRUCTURAL = {
    "adc": r"[de]?adc",
    "fa": r"colfa|fa$",
    "dwi": r"dwi|dti|dki|diff|diffusion|tracew?|b1000",
    "swi": r"swi|swan|qsm",
    "t2star": r"t2 ?starw?",
    "map": r"(?:t[12]|r[12]|b[01]|field) ?map(?:ping)?|fmap",
    "bold": r"bold|(?:rs|r|t)?fmri|resting|sbref",
    "perfusion": r"p?c?asl|r?cb[fv]|perf|perfusion|dsc|dce|pwi",
    "angio": r"tof|mra|mrv|angio",
    "localiser": r"locali[sz]er|scout|survey|calibration",
}


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])")


def _any_of(patterns: dict[str, str]) -> re.Pattern[str]:
    return _words("|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items()))


_SEQUENCE = _any_of(_NOT_STRUCTURAL | _STRUCTURAL)
_AGENT = _words(r"t1w?(?:c|ce|gd|post)|c|ce|gd|gad[a-z]*|km|contrast|enhanced|post(?! ?op)")
_NO_AGENT = _words(r"pre|wo|w o|no|non|without")
_PROCESSING = _words(
    r"raw|orig|original|(?:pre)?proc(?:essed)?|bias|n[34]|corr|corrected|restore|norm|normali[sz]ed"
    r"|brain|bet|ss|(?:skull)?strip(?:ped)?|masked|defaced|reg|registered|warped|mni(?:152)?"
    r"|resampled|cropped|denoised|smoothed"
)
_VISIT = _words(
    r"ses [a-z0-9]+|(?:ses|session|visit|timepoint|tp|mr|month|week|year|study) ?\d+|[mv]\d\d?"
    r"|\d{4} \d\d \d\d|\d\d \d\d \d{4}|baseline|bl|follow ?up|fu|(?:pre|post) ?op|before|after"
)
_RUN = _words(r"run|repeat|rescan|retest")


def _spaced(name: str) -> str:
    return " ".join(naming.tokens(name.replace("2*", "2star")))


@lru_cache(1024)
def contrast_in(name: str) -> str | None:
    """Find the standard name of the contrast in a name, such as t1 in "Sag IR-FSPGR".

    Those in `naming.CONTRASTS` are structural. Others, such as adc or bold, are not.
    """
    text = _spaced(name)
    found = list(_SEQUENCE.finditer(text))
    if not found:
        return None
    if found[-1].lastgroup in _NOT_STRUCTURAL:  # As in t2_swi. A study's name would come first.
        return found[-1].lastgroup
    structural = [match for match in found if match.lastgroup in _STRUCTURAL]
    names = [match.lastgroup for match in structural]
    if "flair" in names:
        return "flair"
    if "t2" in names and "pd" in text.split()[:2] and not re.search(r"pd \d", text):
        return None  # A dual echo holds both.
    if names[0] != "t1":
        return names[0]
    # What stands before a number belongs to the patient's id.
    before = re.split(r"\d", text[: structural[0].start()])[-1]
    own = before + text[structural[0].start() :]
    return "t1ce" if _AGENT.search(own) and not _NO_AGENT.search(own) else "t1"


def spelled_contrast(word: str) -> str | None:
    """Return the contrast of which `word` is just a spelling, as T1w is and MPRAGE is not."""
    rest, contrast = naming.split_contrast(word)
    if contrast and not rest:
        return contrast
    return word.casefold() if word.casefold() in _NOT_STRUCTURAL else None


def is_structural(contrast: str | None) -> bool:
    """Tell whether a contrast may show anatomy, as one that is not known may."""
    return contrast is None or contrast in naming.CONTRASTS


def in_order(contrasts: Iterable[str]) -> list[str]:
    """Sort contrasts into the order of a scan's channels, with any others last."""
    order = {name: index for index, name in enumerate(naming.CONTRASTS)}
    return sorted(contrasts, key=lambda name: order.get(name, len(order)))


@lru_cache(1024)
def is_technical(word: str) -> bool:
    """Tell whether a word in lower case names a sequence or a step of processing."""
    return bool(_SEQUENCE.fullmatch(word) or _PROCESSING.fullmatch(word))


def owner(stem: str) -> tuple[str, ...]:
    """Return the words of a file's name that say whose it is: 001 in 001_T1_bias or 001_DTI_L1."""
    words = naming.tokens(stem)
    first = next((n for n, word in enumerate(words) if is_technical(word)), 0)
    if not is_structural(contrast_in(stem)) and re.search(r"\d", "".join(words[:first])):
        return words[:first]
    return tuple(word for word in words if not is_technical(word))


def visit_in(path: str) -> frozenset[str]:
    """Find the parts of a path that name a visit, such as ses-2, baseline or a date."""
    return frozenset(_VISIT.findall(_spaced(path.partition("?")[0])))


def descriptive_words(stem: str) -> list[str]:
    """List the words of a file's name that may tell its kind: all but numbers, visits and runs."""
    words = _RUN.sub("", _VISIT.sub("", _spaced(stem))).split()
    return [word for word in words if word.isalpha() or is_technical(word)]
