"""Turns a validation failure into one message that names the field and the nearest valid name."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from berth.errors import UserError
from berth.manifests.documents import field_of

M = TypeVar("M", bound=BaseModel)


class FieldError(UserError):
    """It keeps the field apart, so that whoever has the file can add the line."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.field = field


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    matches = get_close_matches(name[:200].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: str, valid: Iterable[str]) -> str:
    names = sorted(valid)
    if match := nearest(name, names):
        return f"did you mean {match}?"
    return f"expected one of {', '.join(names)}" if names else "none is expected here"


def validate(model: type[M], data: object, path: str = "") -> M:
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        # A misspelt field also shows up as a missing one; the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        field = ".".join(filter(None, (path, field_of(error["loc"]))))
        raise FieldError(field, _cause(model, error)) from None


def ignored_fields(value: object, path: str = "") -> Iterator[str]:
    """The paths of the fields that are set and have no effect."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from ignored_fields(item, f"{path}[{index}]")
    elif isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if name in value.model_fields_set:
                inner = f"{path}.{field.alias or name}".lstrip(".")
                if name in getattr(value, "ignored", ()):
                    yield inner
                else:
                    yield from ignored_fields(getattr(value, name), inner)


def _cause(model: type[BaseModel], error: ErrorDetails) -> str:
    given = error["input"]
    match error["type"]:
        case "extra_forbidden" | "invalid_key":
            *parents, name = error["loc"]
            return f"unknown field; {suggestion(str(name), _fields_at(model, parents))}"
        case "literal_error" | "enum":
            valid = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            return f"{given!r:.80} is not valid; {suggestion(str(given), valid)}"
        case "missing":
            return "this field is required"
        case "value_error":
            return str(error["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"expected a mapping, not {given!r:.80}"
    return f"{error['msg'].replace('Input should', 'must')}, not {given!r:.80}"


def _fields_at(model: type[BaseModel], steps: Iterable[int | str]) -> dict[str, Any]:
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    for index, step in enumerate(steps := list(steps)):
        if isinstance(step, str) and (inner := _model_in(fields.get(step))):
            return _fields_at(inner, steps[index + 1 :])
    return fields


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
