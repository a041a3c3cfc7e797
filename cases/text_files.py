"""A table's bytes as text. Refusals continue a sentence that starts with the file's name."""

import os

import chardet

from cases.errors import Refused

_NOT_A_TABLE = "is not a table that can be read. Save it as an Excel workbook or as CSV UTF-8."
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
# One for each script. Given a second Latin code page, chardet misreads about a quarter of Western tables.
_CODE_PAGES = ("cp1252", "cp1251", "cp1253", "gb18030", "cp932", "cp949")


def text_of(content: bytes) -> str:
    stated = os.environ.get("COVERSLIP_CODE_PAGE")  # `evaluate` runs without Django's settings
    encodings = (*_UNICODE, *([stated] if stated else _CODE_PAGES))
    try:
        found = chardet.detect(content, include_encodings=encodings, max_bytes=len(content), no_match_encoding=None)
        text = content.decode(found["encoding"] or "utf-8").rstrip("\x1a")
    except UnicodeDecodeError as error:
        raise Refused(_NOT_A_TABLE) from error
    except ValueError as error:
        raise Refused(f"cannot be read while COVERSLIP_CODE_PAGE is '{stated}'. Use a name such as cp1250.") from error
    if "\0" in text:
        raise Refused(_NOT_A_TABLE)
    return text
