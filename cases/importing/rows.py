"""From a table's cells to rows that name a case, a slide or both."""

import re

from cases.classes import is_missing, usual_spellings, without_full_stop
from cases.errors import Refused
from cases.importing.mapping import map_columns
from cases.importing.plan import Outcome, Plan, Row
from cases.models import ImportTable
from cases.tables import read_table
from cases.visits import patient_and_visit

MAX_ID_LENGTH = 120  # so that "site/id" fits too

_DETAILS = ("stain", "preparation", "mpp")
_ROUNDED_BY_EXCEL = re.compile(r"\d[.,]\d+E\+\d\d")
_FOOTER = re.compile(r"(grand )?totals?:?|sum:?|# .*", re.IGNORECASE)


def read_rows(plan: Plan, uploads: list[ImportTable]) -> None:
    tables = [read_table(bytes(upload.content), upload.name, upload.sheet) for upload in uploads]
    for upload, table in zip(uploads, tables, strict=True):
        plan.tables.append(
            {"name": upload.name, "rows": len(table.rows), "sheet": table.sheet, "sheets": table.sheets}
            | {"header": table.header, "mapping": map_columns(table.header, upload.columns)}
        )
    for table, described in zip(tables, plan.tables, strict=True):
        name, mapping = described["name"], described["mapping"]
        if not table.rows:
            raise Refused(f"{name} has no rows below its column names.")
        if not mapping["case"] and not mapping["slide"]:
            raise Refused(
                f"{name} has no column that is plainly a case id or a slide id. "
                f"Say which it is, among: {', '.join(table.header[:12])}.",
                "columns",
            )
        others = [column for column in table.header if column not in mapping.values()]
        details = [role for role in _DETAILS if mapping[role]]
        for cells, number in zip(table.rows, table.row_numbers, strict=True):
            row = Row(
                source=f"{name} row {number}",
                case=cells.get(mapping["case"], ""),
                slide=cells.get(mapping["slide"], ""),
                site=cells.get(mapping["site"], ""),
                details={role: cells[mapping[role]] for role in details if not is_missing(cells[mapping[role]])},
                cells={column: cells[column] for column in others},
            )
            if problem := _problem(row, mapping):
                row.mark(Outcome.SKIPPED, problem)
            _name_patient(row)
            plan.rows.append(row)
    named = (row.site for row in plan.rows)
    sites = usual_spellings(named, plan.site_of.values(), lambda site: without_full_stop(site).casefold())
    for row in plan.rows:
        row.site = sites[row.site]


def _name_patient(row: Row) -> None:
    """A later visit's age, survival time and the like are not the baseline's, so they are not kept."""
    row.case, visit, baseline = patient_and_visit(row.case)
    if not baseline:
        row.cells = {}
        row.mark(Outcome.UNCHANGED, f"Visit {visit} is a follow-up. A case's columns come from its baseline row.")


def _problem(row: Row, mapping: dict[str, str]) -> str:
    id_role = "case" if mapping["case"] else "slide"
    given = getattr(row, id_role)
    if not re.search(r"[^\W_]", given) or given == "#N/A":
        return f"It has no {id_role} id."
    if max(len(row.case), len(row.site)) > MAX_ID_LENGTH:
        return f"Its case id or site is longer than {MAX_ID_LENGTH} characters."
    if _ROUNDED_BY_EXCEL.fullmatch(row.case) or _ROUNDED_BY_EXCEL.fullmatch(row.slide):
        return "A spreadsheet has rounded its id. Format the column as text and enter the ids again."
    alone = not (row.site or (row.case and row.slide) or any(row.cells.values()))
    if _FOOTER.fullmatch(given) or (alone and (given.count(" ") > 1 or ": " in given) and len(row.cells) > 0):
        return "It is a note or a total."
    return ""
