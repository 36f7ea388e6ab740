"""The cards of a FITS header. Importing astropy would take longer than a small job does."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, BinaryIO

BLOCK_BYTES, _CARD_BYTES = 2880, 80
_TEXT = re.compile(r"\s*'((?:[^']|'')*)'\s*(?:/(.*))?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([EeDd][+-]?\d{1,3})?")


@dataclass
class Cards:
    """A header's values, their remarks, and its lines of comment."""

    values: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)
    _last_key: str = ""

    def add_block(self, block: bytes) -> bool:
        """Take in the header's next block, and say whether it was the last."""
        if len(block) < BLOCK_BYTES:
            raise ValueError("a header has no end")
        text = block.decode("latin-1")
        for start in range(0, BLOCK_BYTES, _CARD_BYTES):
            if (card := text[start : start + _CARD_BYTES]).rstrip(" \0") == "END":
                return True
            self._last_key = _add_card(self, card, self._last_key)
        return False


def read_values(file: BinaryIO) -> dict[str, Any]:
    """The values of the header that begins here. Raises `ValueError` if it has no end."""
    cards = Cards()
    while not cards.add_block(file.read(BLOCK_BYTES)):
        pass
    return cards.values


def encode_header(values: Mapping[str, Any]) -> bytes:
    """Fixed-format cards, for short values of our own."""

    def spell(value: Any) -> str:
        return f"'{value:<8}'" if isinstance(value, str) else f"{'T' if value is True else value:>20}"

    text = "".join(f"{key:<8}= {spell(value)}".ljust(_CARD_BYTES) for key, value in values.items()) + "END"
    return (text + " " * (-len(text) % BLOCK_BYTES)).encode()


def _add_card(header: Cards, card: str, last: str) -> str:
    """Take in a card, given the keyword of the one before, and return its own."""
    key, text = card[:8].strip(), _TEXT.match(card[10:])
    if key == "COMMENT":
        header.comments.append(card[8:].rstrip())
    elif key == "CONTINUE" and text and str(header.values.get(last)).endswith("&"):
        header.values[last] = header.values[last][:-1] + text[1].replace("''", "'").rstrip()
        return last
    elif card[8] == "=" and key not in header.values:
        value, _, remark = card[9:].partition("/")
        header.values[key] = text[1].replace("''", "'").rstrip() if text else _value(value.strip())
        header.remarks[key] = (text[2] or "" if text else remark).strip()
    return key


def _value(text: str) -> bool | int | float | None:
    if not _NUMBER.fullmatch(text):
        return {"T": True, "F": False}.get(text)
    number = Decimal(text.upper().replace("D", "E"))
    return int(number) if number == number.to_integral_value() else float(number)
