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
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")  # and the optional vowels of Hebrew and Arabic


def folded(text: str) -> str:
    """The same for texts that differ only in case, width, spacing or the style of apostrophes."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def pieces(text: str) -> tuple[list[str], list[str]]:
    """Its words, without case or marks that are no part of a letter, and its runs of unspaced script."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower()), []
    found = _PIECE.findall(folded(text))
    words = [_ACCENT.sub("", unicodedata.normalize("NFC", word)) for _, word in found]
    return list(filter(None, words)), [run for run, _ in found if run]


def unaccented(word: str) -> str:
    """For a word from `pieces`, or its stem."""
    if unicodedata.is_normalized("NFD", word):
        return word
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)))


def units(text: str) -> list[str]:
    """Its words and unspaced characters, in order: the places where a name can begin and end."""
    return [unit for run, word in _PIECE.findall(folded(text)) for unit in (run or (word,))]
