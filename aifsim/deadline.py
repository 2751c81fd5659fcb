"""Work that is given up when its time is over, whatever it is doing then."""

import concurrent.futures
import contextvars
import ctypes
import math
import threading
import time
from collections.abc import Callable

_end = contextvars.ContextVar("end", default=math.inf)  # in processor time


class _OutOfTime(BaseException):
    """Like an interrupt, it passes through any handler of errors."""


def reserve(seconds: float) -> None:
    """Before a call that cannot be interrupted: gives up now, if that would take too long."""
    if time.process_time() + seconds > _end.get():
        raise _OutOfTime


def _stop(thread: threading.Thread) -> None:
    """Raises in `thread` until it ends. A finaliser that happens to be running swallows that."""
    thread.join(0.02)  # a long collection of garbage first lets other threads in at a finaliser
    while thread.is_alive():
        ident, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_OutOfTime)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
        thread.join(1.0)


def within(seconds: float, work: Callable[[], object], patience: float = 1.0) -> bool:
    """Calls `work`, and returns whether it finished. An error of its own is raised here.

    It has `seconds` of processor time, and `patience` times as long on a busy machine.
    """
    outcome = concurrent.futures.Future[object]()

    def attempt() -> None:
        _end.set(used + seconds)
        try:
            try:
                outcome.set_result(work())
            except BaseException as error:
                if not outcome.done():
                    outcome.set_exception(error)
        except _OutOfTime:  # it came just as the work ended
            pass

    thread = threading.Thread(target=contextvars.copy_context().run, args=[attempt], daemon=True)
    start, used = time.perf_counter(), time.process_time()
    thread.start()
    try:
        while thread.is_alive():
            spent = max(time.process_time() - used, (time.perf_counter() - start) / patience)
            if spent >= seconds:
                return False
            thread.join(min(seconds - spent, 60))
    finally:
        if thread.is_alive():
            threading.Thread(target=_stop, args=[thread], daemon=True).start()
    if isinstance(outcome.exception(), _OutOfTime):
        return False
    outcome.result()
    return True
