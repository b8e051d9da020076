"""A table of things that are costly to work out, and safe to forget."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """It empties when full. So a look-up has no order of use to keep, and threads need no lock."""

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, key: Key, value: Value) -> Value:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
