"""Token counts: a user's own function, or an estimate that needs no tokenizer."""

import re
import string
from collections.abc import Callable
from functools import cached_property
from operator import index
from zlib import crc32

CountTokens = Callable[[str], int]

# Twelfths of a token for a byte of UTF-8. Byte-pair tokenizers merge lower-case words and the space before them, and
# little else; a character outside ASCII can take nearly a token for each of its bytes.
_WEIGHTS = bytes(
    3
    if (char := chr(byte)) in string.ascii_lowercase + " "
    else 9
    if char in string.ascii_uppercase or byte > 127
    else 12
    for byte in range(256)
)

_PROBES = (
    "The quick brown fox isn't jumping; it's photosynthesising, unbelievably, 1234567890 times.",
    "def f(x):\n        return {'k': [x ** 2 for x in range(10)]}  # TODO\n\n\n",
    "今天的天气真不错。Съешь ещё этих мягких булок. こんにちは 🙂",
)
_RULES = 1  # changes with the way that a message is counted, so that stored counts are made again
_COUNTERS_KEPT = 16
_SENTENCE_END = re.compile(r".*(?:[.!?](?=\s)|[。！？\n])", re.S)


def estimate(text: str) -> int:
    weights = text.encode("utf-8", "surrogatepass").translate(_WEIGHTS)
    light, middling = weights.count(3), weights.count(9)
    return (3 * light + 9 * middling + 12 * (len(weights) - light - middling) + 11) // 12


class Counter:
    """Counts a text's tokens, and cuts a text to a number of them."""

    def __init__(self, function: CountTokens) -> None:
        self._function = function
        self._last_fixed = ("", 0)

    def __call__(self, text: str) -> int:
        count = self._function(text)
        try:
            return max(0, index(count))
        except TypeError:
            raise TypeError(f"count_tokens must return an int, not {type(count).__name__}") from None

    def fixed(self, text: str) -> int:
        """For a text that is the same in most calls, such as a system prompt."""
        last = self._last_fixed
        if last[0] != text:
            last = self._last_fixed = text, self(text)
        return last[1]

    @cached_property
    def id(self) -> int:
        """Tells whose count a stored one is. Functions have no lasting name, so it goes by their answers."""
        return crc32(repr([self(probe) for probe in _PROBES]).encode(), _RULES)

    def prefix(self, text: str, tokens: int) -> str:
        """The longest start of `text` within `tokens`, ending with a sentence unless that halves it."""
        low, high = 0, min(len(text), max(16, 4 * tokens))
        while self(text[:high]) <= tokens:
            if high == len(text):
                return text
            low, high = high, min(len(text), 2 * high)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self(text[:middle]) <= tokens else (low, middle)
        whole = _SENTENCE_END.match(text, 0, low)
        return whole[0] if whole and 2 * whole.end() > low and self(whole[0]) <= tokens else text[:low]


ESTIMATE = Counter(estimate)
_counters: dict[int, Counter] = {}


def counter(function: CountTokens | None) -> Counter:
    """Handles are made anew for every message, so what is known about a function is kept here."""
    if function is None:
        return ESTIMATE
    if not callable(function):
        raise TypeError(f"count_tokens must be a function, not {type(function).__name__}")
    known = _counters.get(id(function))
    if known is None:
        if len(_counters) >= _COUNTERS_KEPT:
            _counters.clear()
        known = _counters[id(function)] = Counter(function)  # which keeps the function alive, and its id its own
    return known
