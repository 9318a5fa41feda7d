"""Structured output as plain data, from which its pydantic class builds it again.

A chat model leaves the instance in its message, and on a cache hit LangChain calls the class with what was stored.
No one form of dump suits every class: aliases may differ between input and output, and validators may change a value.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel


def as_input(model: BaseModel, text: str) -> Any:
    """Return data from which a model can be validated again.

    It is the first form that gives an equal model, or else one that gives any model. `text` is the reply that the model
    was parsed from.
    """
    forms: list[Callable[[], Any]] = [
        model.model_dump,
        lambda: model.model_dump(by_alias=True, round_trip=True),
        lambda: json.loads(text),
        lambda: _by_input_names(model),
    ]
    accepted = []
    for form in forms:
        with suppress(Exception):  # a class's own validators may raise anything
            rebuilt = model.model_validate(data := form())
            if rebuilt == model:
                return data
            accepted.append(data)
    return accepted[-1] if accepted else model.model_dump()


def _by_input_names(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_by_input_names(part) for part in value]
    if isinstance(value, dict):
        return {key: _by_input_names(part) for key, part in value.items()}
    if not isinstance(value, BaseModel):
        return value
    data: dict[Any, Any] = dict(value.model_extra or {})
    for name, field in type(value).model_fields.items():
        alias = field.validation_alias or name
        alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
        *parents, last = alias.path if isinstance(alias, AliasPath) else [alias]
        place = data
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = _by_input_names(getattr(value, name))
    return data
