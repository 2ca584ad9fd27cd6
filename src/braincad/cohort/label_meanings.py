"""What a label says of a lesion, and which of a model's classes it names. Results declare both."""

import re
from collections.abc import Collection, Sequence

from braincad.cohort.class_names import sounds_healthy
from braincad.cohort.columns import name_key

_LESION = r"(brain)?(tumou?r|lesion|cancer)(s|al|ous)?"
_WITHOUT_LESION = re.compile(
    rf"(no[nt]?|without){_LESION}(found)?|{_LESION}free|no(finding|abnormality)s?"
    r"|(healthy|normal|control)s?(control|brain|subject|scan|volunteer)?s?|hc"
)
_NO_LESION = re.compile(rf"{_WITHOUT_LESION.pattern}|none|no|neg(ative)?|false|absent")
_SOME_LESION = re.compile(rf"(has|with)?{_LESION}(found)?|yes|pos(itive)?|true|present")
_FILLER = re.compile(r"^brain|(brain)?tumou?rs?")
# These sound like the side without the disease, but may well name another disease.
_MERELY_MILDER = re.compile(r"benign|no(?!rmal)|neg|false|absent|[-\d]", re.IGNORECASE)


def says_no_lesion(label: str) -> bool:
    """Tell whether a label is one for scans without a lesion, such as "no_tumor" or "normal"."""
    return bool(_NO_LESION.fullmatch(_joined(label)))


def says_some_lesion(label: str) -> bool:
    """Tell whether a label says that there is a lesion but not which, as "tumour" or "yes" does."""
    return bool(_SOME_LESION.fullmatch(_joined(label)))


def is_named_healthy(name: str) -> bool:
    """Tell whether a name plainly means healthy, as "control" does and "benign" does not."""
    return bool(_WITHOUT_LESION.fullmatch(_joined(name))) or (
        sounds_healthy(name) and not _MERELY_MILDER.match(name)
    )


def match_classes(labels: Collection[str], classes: Sequence[str]) -> dict[str, str]:
    """Find the class that each of the `labels` names, if it names exactly one.

    Case and spacing never count. Failing that, nor do hyphens and underscores, a plural, or the
    words brain and tumour: so "glioma_tumor" and "Gliomas" both name "glioma".
    """
    matches = {}
    for label in labels:
        for key in (name_key, _stem):
            if len(named := [name for name in classes if key(name) == key(label)]) == 1:
                matches[label] = named[0]
                break
    return matches


def _joined(name: str) -> str:
    """Drop what parts words. A minus sign stays, as in "-1" or "ER-"."""
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=\w)", "", name_key(name))


def _stem(name: str) -> str:
    return re.sub(r"(?<=\w{4})s$", "", _FILLER.sub("", _joined(name)))
