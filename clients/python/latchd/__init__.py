"""Fair, fenced, distributed locks that renew themselves.

locks = latchd.Client()
with locks.lock("orders/42", wait=10) as held:
    save(order, fence=held.fence)
"""

from ._client import Client
from ._errors import Busy, Error, Lost, Refused, Unavailable
from ._held import Held
from ._lock import Lock
from ._options import Duration, Options
from ._records import Event, Holder, LockState, PastLease, Waiter
from ._streams import Events, Pages

__all__ = [
    "Busy",
    "Client",
    "Duration",
    "Error",
    "Event",
    "Events",
    "Held",
    "Holder",
    "Lock",
    "LockState",
    "Lost",
    "Options",
    "Pages",
    "PastLease",
    "Refused",
    "Unavailable",
    "Waiter",
]
