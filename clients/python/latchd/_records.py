"""What the service says about locks."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

Mode = Literal["exclusive", "shared"]
End = Literal["released", "expired", "forced"]
Record = TypeVar("Record")


@dataclass(frozen=True)
class Holder:
    """Someone who has a key. `ttl` is the time left, and `ended` that only a `min_hold` is."""

    owner: str | None
    mode: Mode
    fence: int
    ttl: timedelta
    acquired_at: datetime
    renewed_at: datetime
    expires_at: datetime
    limit: int | None = None
    weight: int = 1
    ended: bool = False


@dataclass(frozen=True)
class Waiter:
    """Someone who is queued for a key."""

    owner: str | None
    mode: Mode
    priority: int
    waited: timedelta


@dataclass(frozen=True)
class LockState:
    """One key: who has it, and how many wait for it. `waiters` is there if asked for."""

    key: str
    locked: bool
    holders: tuple[Holder, ...]
    waiting: int
    waiters: tuple[Waiter, ...] | None = None


@dataclass(frozen=True)
class PastLease:
    """A lease that has ended. `by` is the name of the token that forced it."""

    key: str
    fence: int
    owner: str | None
    mode: Mode
    acquired_at: datetime
    ended_at: datetime
    end: End
    by: str | None
    reason: str | None


@dataclass(frozen=True)
class Event:
    """A change. `acquired`, `released`, `expired` and `forced` have a key, a fence and an owner.

    `state` has the state of the key that is followed. After `lagged`, some may have been missed.
    `store_down` and `store_up` are about the node.
    """

    name: str
    key: str | None = None
    fence: int | None = None
    owner: str | None = None
    at: datetime | None = None
    state: LockState | None = None


_LISTS: dict[str, type] = {"holders": Holder, "waiters": Waiter}


def load(kind: type[Record], data: dict[str, Any]) -> Record:
    """Builds a record from the API's JSON, less the fields that it does not know."""
    values = convert(data)
    known = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in known if name in values})


def convert(data: dict[str, Any]) -> dict[str, Any]:
    """The API's JSON, with Python's types."""
    return dict(_convert(name, value) for name, value in data.items())


def load_event(name: str, data: dict[str, Any]) -> Event:
    if name == "state":
        return Event(name, key=data["key"], state=load(LockState, data))
    return load(Event, {**data, "name": name})


def _convert(name: str, value: Any) -> tuple[str, Any]:
    if value is None:
        return name, None
    if name.endswith("_ms"):
        return name.removesuffix("_ms"), timedelta(milliseconds=value)
    if name == "at" or name.endswith("_at"):
        return name, datetime.fromisoformat(value)
    if name in _LISTS:
        return name, tuple(load(_LISTS[name], item) for item in value)
    return name, value
