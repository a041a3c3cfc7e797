"""Reads, makes and writes many rows at once, several times faster than the ORM does."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import connection, connections
from django.db.models import Model, QuerySet, TextField
from django.db.models.functions import Cast

Item = TypeVar("Item")
Row = TypeVar("Row", bound=Model)


def batches(items: Iterable[Item], size: int = 500) -> Iterator[list[Item]]:
    """Short enough for an IN clause."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def with_json(rows: QuerySet[Any], *names: str) -> Iterator[tuple[Any, Any]]:
    """For each row, the values of all fields but the last, and that of the last: JSON that is never null."""
    found = list(rows.values_list(*names[:-1], Cast(names[-1], TextField())))
    return zip((row[:-1] for row in found), json.loads(f"[{','.join(row[-1] for row in found)}]"), strict=True)


def json_by(rows: QuerySet[Any], key: str, name: str) -> dict[Any, Any]:
    return {own: value for (own,), value in with_json(rows, key, name)}


def maker(model: type[Row], *names: str) -> Callable[..., Row]:
    """Makes an unsaved row from the values of these fields. Django is far quicker when it is given every field."""
    fields: list[Any] = list(model._meta.concrete_fields)
    defaults = [field.get_default() for field in fields]
    fresh = [(place, f.default) for place, f in enumerate(fields) if f.has_default() and callable(f.default)]
    places = [fields.index(model._meta.get_field(name)) for name in names]

    def make(*given: Any) -> Row:
        values = defaults.copy()
        for place, default in fresh:
            values[place] = default()
        for place, value in zip(places, given, strict=True):
            values[place] = value
        return model(*values)

    return make


def insert_rows(template: Model, names: Sequence[str], rows: Iterable[tuple[Any, ...]]) -> None:
    """Copies of `template` that differ in the named fields, which must hold plain text or numbers."""
    quote, meta = connection.ops.quote_name, template._meta
    varying: list[Any] = [meta.get_field(name) for name in names]
    fixed: list[Any] = [field for field in meta.concrete_fields if not field.primary_key and field not in varying]
    shared = tuple(field.get_db_prep_save(field.pre_save(template, True), connection) for field in fixed)
    columns = [quote(field.column) for field in (*varying, *fixed)]
    statement = f"INSERT INTO {quote(meta.db_table)} ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))})"
    with connection.cursor() as cursor:
        cursor.executemany(statement, [row + shared for row in rows])


def update_rows(rows: Sequence[Model], names: Sequence[str]) -> None:
    if not rows:
        return
    database, meta = connections["default"], rows[0]._meta
    quote = database.ops.quote_name
    fields: list[Any] = [meta.get_field(name) for name in names]
    assignments = ", ".join(f"{quote(field.column)} = %s" for field in fields)
    values = [
        [*(field.get_db_prep_save(field.pre_save(row, False), database) for field in fields), row.pk] for row in rows
    ]
    with database.cursor() as cursor:
        cursor.executemany(f"UPDATE {quote(meta.db_table)} SET {assignments} WHERE id = %s", values)
