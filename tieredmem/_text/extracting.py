"""Gets JSON objects out of a model's answer, however it is wrapped, and nothing out of a broken one."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..metrics._stats import Counts
from .asking import LLM, ask

logger = logging.getLogger("tieredmem")
T = TypeVar("T")

_LONGEST_ANSWER = 50_000
_MOST_TRIES = 200  # each can scan the rest of the answer
_MOST_ITEMS = 50
_OPENING = re.compile(r"[\[{]")
_PLACEHOLDER = re.compile(r"<[^<>]*>|\W*|null|none|n/a|unknown", re.I)


def json_values(answer: str) -> Iterator[Any]:
    """Each whole array or object in it. Of a list that breaks off, that is the items before the break."""
    answer, decoder, at = answer[:_LONGEST_ANSWER], json.JSONDecoder(strict=False), 0
    for _ in range(_MOST_TRIES):
        if (opening := _OPENING.search(answer, at)) is None:
            return
        try:
            value, at = decoder.raw_decode(answer, opening.start())
        except (ValueError, RecursionError):
            at = opening.end()
        else:
            yield value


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
    items: list[Any] = []
    says_none = False
    for value in json_values(answer):
        lists = [each for each in value.values() if type(each) is list] if type(value) is dict else [value]
        if type(value) is dict and (len(lists) != 1 or len(value) != 1):  # and so not {"facts": [...]}
            lists = [[value]]
        items += lists[0]
        says_none |= not lists[0]
    accepted = [found for item in items[:_MOST_ITEMS] if type(item) is dict and (found := read(item)) is not None]
    if accepted or (says_none and not items):
        counts.extractions += 1
    else:
        counts.extraction_failures += 1
        logger.info("a model's answer held nothing that could be stored, and was skipped")
    return accepted
