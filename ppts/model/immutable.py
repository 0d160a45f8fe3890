"""Objects that never change, so that a process needs only one of each."""

import threading
import uuid
from collections import deque
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary


class Immutable:
    """Unpickles as the object that this process has already received, if that is still alive.

    A worker is sent the model with every task, and so compiles it only for the first.
    """

    _received: ClassVar[WeakValueDictionary[str, "Immutable"]] = WeakValueDictionary()
    # Nothing else refers to a worker's models between two tasks.
    _latest: ClassVar[deque["Immutable"]] = deque(maxlen=32)
    _lock: ClassVar = threading.Lock()

    _outlives_a_task: ClassVar[bool] = False
    _local: ClassVar[tuple[str, ...]] = ()  # Attributes that hold in this process alone.

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _token=uuid.uuid4().hex)
        return twin

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name not in self._local}
        return self._receive, (self._token,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        with self._lock:
            if not vars(self):
                vars(self).update(state)

    @classmethod
    def _receive(cls, token: str) -> "Immutable":
        with cls._lock:
            found = cls._received.setdefault(token, object.__new__(cls))
            if cls._outlives_a_task and found not in cls._latest:
                cls._latest.append(found)
        return found
