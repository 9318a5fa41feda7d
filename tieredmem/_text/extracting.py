"""Gets JSON objects out of a model's answer, however it is wrapped, and nothing out of one that breaks off."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import json_repair

from ..metrics._stats import Counts
from .asking import LLM, ask

logger = logging.getLogger("tieredmem")
T = TypeVar("T")

_LONGEST_ANSWER = 50_000
_MOST_TRIES = 200  # each can scan the rest of the answer
_MOST_ITEMS = 50
_OPENING = re.compile(r"[\[{]")
_MOST_REPAIRS = 60  # enough for every item of a list that breaks off
_LONGEST_REPAIR = 20_000
_DEEPEST = 6
_MEANT_AS_JSON = re.compile(r"""\{\s*(["'“]|\w+\s*:|//)|\[\s*(\{|\d+\s*,|//)""")  # unlike "[see below]"
_STRING_OR_BRACKET = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\w)'(?:[^'\\]|\\.)*+'|["\[\]{}]""", re.S)
_PLACEHOLDER = re.compile(r"<[^<>]*>|\W*|null|none|n/a|unknown", re.I)


def json_values(answer: str) -> Iterator[Any]:
    """Each whole array or object in it. Of a list that breaks off, that is the items before the break."""
    answer, decoder, at, repairs = answer[:_LONGEST_ANSWER], json.JSONDecoder(strict=False), 0, 0
    for _ in range(_MOST_TRIES):
        if (opening := _OPENING.search(answer, at)) is None:
            return
        try:
            value, at = decoder.raw_decode(answer, opening.start())
        except (ValueError, RecursionError):
            value, at = None, opening.end()
            if repairs < _MOST_REPAIRS and _MEANT_AS_JSON.match(answer, opening.start()):
                repairs += 1
                value, at = _repaired(answer, opening.start()) or (value, at)
        if value is not None:
            yield value


def _repaired(answer: str, start: int) -> tuple[Any, int] | None:
    """The value that begins there, and its end. It must be closed, or a repair would pass half a fact as a whole."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(answer, start, start + _LONGEST_REPAIR):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == '"' or depth > _DEEPEST:
            break
        if not depth:
            with suppress(ValueError, RecursionError):
                if (value := json_repair.loads(answer[start : token.end()])) and type(value) in (list, dict):
                    return value, token.end()
            break
    return None


def text_in(item: dict[str, Any], field: str, longest: int) -> str | None:
    """The field, if it is real text and not what the prompt showed in its place."""
    value = item.get(field)
    text = " ".join(str(value).split()) if type(value) in (str, int, float) else ""
    return text if len(text) <= longest and not _PLACEHOLDER.fullmatch(text) else None


async def extract(counts: Counts, llm: LLM, prompt: str, read: Callable[[dict[str, Any]], T | None]) -> list[T]:
    """What `read` accepts of the answer's objects. A useless answer is counted and skipped; errors pass through."""
    try:
        answer = await ask(llm, prompt, may_be_empty=True)
    except Exception:
        counts.extraction_failures += 1
        raise
    values = list(json_values(answer))
    accepted = list(islice(_accepted(values, read, _DEEPEST), _MOST_ITEMS))
    if accepted or (values and all(_says_none(value, _DEEPEST) for value in values)):
        counts.extractions += 1
    else:
        counts.extraction_failures += 1
        logger.info("a model's answer held nothing that could be stored, and was skipped")
    return accepted


def _accepted(values: Iterable[Any], read: Callable[[dict[str, Any]], T | None], depth: int) -> Iterator[T]:
    """An object that `read` refuses may be a wrapper, such as {"facts": [...], "note": "..."}."""
    for value in values:
        if type(value) is dict and (found := read(value)) is not None:
            yield found
        elif depth and type(value) in (dict, list):
            yield from _accepted(value.values() if type(value) is dict else value, read, depth - 1)


def _says_none(value: Any, depth: int) -> bool:
    """Whether it is an empty list, or wraps only such."""
    if type(value) is not dict:
        return bool(value == [])
    inner = [each for each in value.values() if type(each) in (dict, list)]
    return bool(depth and inner) and all(_says_none(each, depth - 1) for each in inner)
