"""What the name of a class suggests. It is only a hint, so a name that could mislead gives none."""

import re

_WHO = r"(control|subject|volunteer|brain|scan|image|case|group|patient|people|adult|elderly|aging)"
_GOOD_OUTCOME = r"(surviv|respon|remit|recover|health|normal|control)"
_HEALTHY = re.compile(
    r"(healthy|normal|control|ctrl?|ctl|con|volunteer|benign|neg(ative)?|-1?|0|false|none|no|absent"
    rf"|(non|no[ _-]|not[ _-])(?![ _-]?{_GOOD_OUTCOME}).+|notumou?r|unaffected"
    r"|typical(ly[ _-]developing)?|neurotypical|cognitively[ _-](normal|unimpaired)"
    rf"|hc|hv|cn|nc|nl|cu|tdc?)s?([ _-]{_WHO}s?)*",
    re.IGNORECASE,
)
_ILL = re.compile(
    r"(pos(itive)?|\+|yes|true|present|case|patient|disease|diseased|ill|sick|abnormal|affected"
    r"|malignant|tumou?r|lesion|high(er)?|hgg)s?([ _-].*)?",
    re.IGNORECASE,
)


def sounds_healthy(name: str) -> bool:
    """Tell whether a name is one for people without the disease, such as "healthy controls"."""
    return bool(_HEALTHY.fullmatch(name))


def disease_class(first: str, second: str) -> str | None:
    """Pick the one of two classes that counts as disease, if their names tell."""
    if sounds_healthy(first) != sounds_healthy(second):
        return second if sounds_healthy(first) else first
    ill = [name for name in (first, second) if _ILL.fullmatch(name)]
    return ill[0] if len(ill) == 1 else None
