"""What a request model wants of a table's columns.

A `Batch` puts this in its stack's outputs, because whoever starts a batch may not have the code.
"""

from collections.abc import Collection, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, PlainValidator, WrapValidator

from surestep.engine.contract import AgentWorkflow, AnyWorkflow
from surestep.engine.requests import keys_of
from surestep.engine.validate import AFTER_KEY

COLUMNS_OUTPUT = "BatchColumns"

Holds = Literal["text", "number", "integer", "time", "anything"]


class Column(BaseModel):
    """One field of the request."""

    keys: list[str]
    """The names that the model accepts for it. The first is the one to send."""

    holds: Holds = "anything"
    """For a list, what each item is. With "anything", the model gets the cell as it is written."""

    choices: list[str] = []
    """The words of an enum or a `Literal`."""

    is_list: bool = False
    required: bool = False


class Columns(BaseModel):
    """A request's fields. With none, each column is sent under its own heading."""

    fields: list[Column] = []
    drops_others: bool = False

    @classmethod
    def of(cls, workflow: AnyWorkflow) -> Self:
        model = workflow.request
        decorators = model.__pydantic_decorators__
        # Such a validator may expect the file's own headings, and make the fields from them.
        if any(one.info.mode != "after" for one in decorators.model_validators.values()):
            return cls()
        validators = [one.info for one in decorators.field_validators.values()]
        converted = {name for one in validators if one.mode != "after" for name in one.fields}
        by_name = model.model_config.get("validate_by_name")
        fields = []
        for name, field in model.model_fields.items():
            keys = list(dict.fromkeys(keys_of(name, field) + ([name] if by_name else [])))
            column = Column(keys=keys, required=field.is_required())
            if converted.isdisjoint({name, "*"}):
                annotation = _bare(field.rebuild_annotation())
                column.is_list = _is_list(annotation)
                if column.is_list:
                    # The items of `tuple[str, int]` are of no one type.
                    items = [one for one in get_args(annotation) if one is not ...]
                    annotation = _bare(items[0]) if len(items) == 1 else Any
                column.holds, column.choices = _holds(annotation), _choices(annotation)
            fields.append(column)
        if isinstance(workflow, AgentWorkflow):
            fields.append(Column(keys=[AFTER_KEY], holds="text"))
        return cls(fields=fields, drops_others=model.model_config.get("extra") == "ignore")


def _bare(annotation: Any) -> Any:
    """The type without `| None` and constraints, or `Any` if a validator reads the cell's text."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        readers = BeforeValidator | PlainValidator | WrapValidator
        return Any if any(isinstance(part, readers) for part in parts) else _bare(parts[0])
    if origin in (Union, UnionType):
        only, *others = (part for part in parts if part is not NoneType)
        return Any if others else _bare(only)
    return annotation


def _is_list(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    is_collection = isinstance(kind, type) and issubclass(kind, Collection)
    return is_collection and not issubclass(kind, str | bytes | Mapping)


def _choices(annotation: Any) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        values = tuple(member.value for member in annotation)
    else:
        values = get_args(annotation) if get_origin(annotation) is Literal else ()
    return [value for value in values if type(value) is str]


def _holds(annotation: Any) -> Holds:
    plain: dict[Any, Holds] = {str: "text", int: "integer", float: "number", Decimal: "number"}
    if not isinstance(annotation, type):
        return "anything"
    is_time = issubclass(annotation, date) or annotation.__name__.endswith(("Date", "Datetime"))
    return "time" if is_time else plain.get(annotation, "anything")
