"""Turn signals into exceptions, and keep them out of the clean-up that follows."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

TERMINATING = (signal.SIGTERM, signal.SIGHUP)


class Terminated(KeyboardInterrupt):
    """A KeyboardInterrupt, so that psycopg cancels its query and pytest stops its session."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number
        self.exit_status = 128 + number


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP run the block's clean-up, then exit with the shell's status."""
    try:
        with _handling(TERMINATING, _terminate):
            yield
    except Terminated as terminated:
        raise SystemExit(terminated.exit_status) from None


@contextmanager
def unwind_before_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP run the block's clean-up, then do what they would have done.

    This is for a block inside a test, where pytest would take an exit for one test's failure.
    """
    try:
        with _handling(TERMINATING, _terminate):
            yield
    except Terminated as terminated:
        signal.raise_signal(terminated.number)
        raise


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and termination back until the block has finished."""
    held: list[int] = []
    try:
        with _handling((signal.SIGINT, *TERMINATING), lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def cleanup_stack() -> Iterator[ExitStack]:
    """An ExitStack that a signal cannot stop halfway through unwinding."""
    stack = ExitStack()
    try:
        yield stack
    finally:
        with uninterrupted():
            stack.close()


def _terminate(number: int, _frame: FrameType | None) -> None:
    raise Terminated(number)


@contextmanager
def _handling(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    with ExitStack() as restore:
        # Python delivers signals to the main thread only.
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                # A signal that is ignored, as under nohup, stays ignored.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
