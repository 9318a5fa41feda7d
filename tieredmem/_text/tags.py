"""Keeps other people's text from opening or closing the tags that frame it."""

import re
from functools import lru_cache

# Look-alikes of the brackets and the slash, and characters without width, read the same to a model.
_OPENS, _CLOSES = "<\uff1c\ufe64", ">\uff1e\ufe65"
_UNSEEN = "\u00ad\u200b-\u200f\u2060\ufeff"


@lru_cache(maxsize=32)
def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    spelled = "|".join(f"[{_UNSEEN}]*+".join(map(re.escape, name)) for name in names)
    tag = rf"[\s/\uff0f{_UNSEEN}]*+(?:{spelled})(?![\w-])"
    return re.compile(rf"[{_OPENS}]({tag})(?:([^{_OPENS}{_CLOSES}\n]{{0,200}}+)[{_CLOSES}])?", re.I)


def defuse(text: str, *names: str) -> str:
    """Tags of those names get square brackets, which keeps the text readable and its length as it was."""
    return _pattern(names).sub(lambda tag: f"[{tag[1]}" if tag[2] is None else f"[{tag[1]}{tag[2]}]", text)
