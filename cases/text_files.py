"""A table's bytes as text. Refusals continue a sentence that starts with the file's name."""

import os
import re

import chardet
from bs4 import UnicodeDammit

from cases.errors import Refused

WESTERN = "cp1252"
_MARKED = ("utf-16le", "utf-16be", "utf-32le", "utf-32be")
_RIVALS = ("cp1250", "cp1254", "cp1251", "cp1253", "gb18030", "cp932", "cp949")
_LEAST_ODDS = 0.35  # of the Western reading against the likeliest one
_ACCENTED_WORD = re.compile(rb"(?<![A-Za-z\x80-\xff])(?![cm]?m[\xb2\xb3])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*")
_FIX = "Save it as an Excel workbook or as CSV UTF-8"


def text_of(content: bytes) -> str:
    stated = os.environ.get("COVERSLIP_CODE_PAGE", "").lower()  # `evaluate` runs without Django's settings
    encodings = ["utf-8", stated or WESTERN]
    decoded = UnicodeDammit(content, user_encodings=encodings)
    text = (decoded.unicode_markup or "").rstrip("\x1a")
    if (
        "\0" in text
        or decoded.contains_replacement_characters
        or decoded.original_encoding not in (*encodings, *_MARKED)
    ):
        raise Refused(f"is not a table that can be read. {_FIX}.")
    if decoded.original_encoding == WESTERN and not stated:
        _refuse_unless_western(content)
    return text


def _refuse_unless_western(content: bytes) -> None:
    """chardet is too often wrong to choose the reading, so it can only refuse one. Ids and numbers would mislead it."""
    if not (words := b" ".join(dict.fromkeys(_ACCENTED_WORD.findall(content)))):
        return
    guesses = chardet.detect_all(words, ignore_threshold=True, include_encodings=(WESTERN, *_RIVALS))
    western = words.decode(WESTERN)
    likely = [each for each in guesses if each["confidence"] >= _LEAST_ODDS * guesses[0]["confidence"]]
    if western not in (words.decode(each["encoding"] or "ascii", "replace") for each in likely):
        raise Refused(
            f"seems to be in neither Unicode nor Western European encoding, so its words would come out like "
            f"'{western[:40]}'. {_FIX}, or have COVERSLIP_CODE_PAGE set to the encoding that your computers use."
        )
