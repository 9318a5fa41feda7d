"""Splits text into words, and where a script has no spaces, into characters."""

import re
import unicodedata

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, whose words carry their particles.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U000323af"
)
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out vowel signs
_PIECE = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_MARKS}])+|[\u2600-\u27bf\U0001f300-\U0001faff])")
_UNSPACED_UNIT = re.compile(f"[{_UNSPACED}]")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")  # and the optional vowels of Hebrew and Arabic
_EASTERN_DIGITS = "".join(map(chr, (*range(0x660, 0x66A), *range(0x6F0, 0x6FA))))
# One letter or digit, as different keyboards type it. Arabic's tatweel only stretches a word.
_SAME = str.maketrans(
    "\u06cc\u06a9\u06aa\u06c1\u06be\u06d5\u06c3\u0901" + _EASTERN_DIGITS,
    "\u064a\u0643\u0643\u0647\u0647\u0647\u0629\u0902" + 2 * "0123456789",
    "\u0640",
)
# What people type for a letter that Unicode does not write as another with a mark.
_PLAIN = str.maketrans(
    {"ı": "i", "ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "æ": "ae", "œ": "oe", "þ": "th", "ґ": "г"}
    | {"\u0649": "\u064a", "\u0629": "\u0647", "\u0671": "\u0627", "\u093c": ""}
)


def folded(text: str) -> str:
    """The same for texts that differ only in case, width, spacing or the style of apostrophes."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def pieces(text: str) -> tuple[list[str], list[str]]:
    """Its words, without case or marks that are no part of a letter, and its runs of unspaced script."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower()), []
    found = _PIECE.findall(folded(text).translate(_SAME))
    words = [_ACCENT.sub("", unicodedata.normalize("NFC", word)) for _, word in found]
    return list(filter(None, words)), [run for run, _ in found if run]


def unaccented(word: str) -> str:
    """For a word from `pieces`, or its stem."""
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)).translate(_PLAIN))


def units(text: str) -> list[str]:
    """Its words and unspaced characters, in order: the places where a name can begin and end."""
    return [unit for run, word in _PIECE.findall(folded(text).translate(_SAME)) for unit in (run or (word,))]


def is_unspaced(unit: str) -> bool:
    return bool(_UNSPACED_UNIT.fullmatch(unit))


def squeezed(text: str) -> str:
    """The same for texts that differ only as `folded` allows, in their spaces, or in their keyboard."""
    return folded(text).translate(_SAME).replace(" ", "")
