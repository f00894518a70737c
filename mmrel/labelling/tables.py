"""The ids and the names of a native file's tables."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from mmrel.formats.reading import plain_id

_ADDED = "added_by_labelling"


class FreshIds:
    """Whole numbers above every id that a table has had."""

    def __init__(self, rows: Iterable[dict]) -> None:
        self._last = 0
        for row in rows:
            self.avoid(row.get("id"))

    def avoid(self, taken: Any) -> None:
        if (text := plain_id(taken)).isdecimal():
            self._last = max(self._last, int(text))

    def take(self) -> int:
        self._last += 1
        return self._last


class NameTable:
    """`categories` or `rel_categories`.

    Attributes:
        uses: how many rows of the file have each name.
    """

    def __init__(self, rows: list[dict]) -> None:
        self._rows = rows
        self._fresh_ids = FreshIds(rows)
        self._names = {plain_id(row["id"]): str(row["name"]).strip() for row in rows}
        self._ids = {self.name_of(row["id"]): row["id"] for row in rows}
        self.uses: Counter[str] = Counter()

    def name_of(self, name_id: Any) -> str:
        return self._names[plain_id(name_id)]

    def id_for(self, name: str, present_id: Any) -> Any:
        """`present_id` if it has this name, as several ids may. A new name gets a new row."""
        if self._names.get(plain_id(present_id)) == name:
            return present_id
        if name not in self._ids:
            name_id = self._ids[name] = self._fresh_ids.take()
            self._names[plain_id(name_id)] = name
            self._rows.append({"id": name_id, "name": name, _ADDED: True})
        return self._ids[name]

    def count(self, name_ids: Iterable[Any], sign: int = 1) -> None:
        for name_id, rows in Counter(name_ids).items():
            self.uses[self.name_of(name_id)] += sign * rows

    def rows(self) -> list[dict]:
        """A name that was typed in goes with its last use, or each corrected typo would stay a class of the model."""
        return [row for row in self._rows if not row.get(_ADDED) or self.uses[self.name_of(row["id"])]]

    def offered(self) -> dict[str, int]:
        """The names in `rows`, each with its uses."""
        names = (self.name_of(row["id"]) for row in self.rows())
        return {name: self.uses[name] for name in names}
