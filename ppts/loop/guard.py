"""What an agent needs to be shared by threads, forked and pickled."""

import os
import threading
from weakref import WeakValueDictionary


class Guard:
    """A lock that a copy does not inherit.

    Attributes
    ----------
    copied : bool
        Whether it came from a fork or a pickle since its owner last looked.
    """

    def __init__(self, copied: bool = False) -> None:
        self.lock, self.copied = threading.RLock(), copied
        _guards[id(self)] = self

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return Guard, (True,)


# A fork waits for calls under way, which the child would inherit half done.
_guards: WeakValueDictionary[int, Guard] = WeakValueDictionary()
_forking = threading.local()


def _before_fork() -> None:
    alive = (reference() for reference in _guards.valuerefs())
    _forking.held = sorted(filter(None, alive), key=id)
    for guard in _forking.held:
        guard.lock.acquire()


def _after_fork(child: bool) -> None:
    while _forking.held:
        guard = _forking.held.pop()
        guard.copied |= child
        guard.lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
