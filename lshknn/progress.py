"""How long work says how far it has got, and how a terminal shows that.

Whoever listens may stop the work, by raising, or hold it up. So work reports only where it holds no lock.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from lshknn.errors import Error
from lshknn.values import Job

if TYPE_CHECKING:
    from rich.progress import Progress

Part = TypeVar("Part")

POLL_SECONDS = 0.5
listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


def report(step: str, done: float = 0.0) -> None:
    if listen := listener.get():
        listen(step, min(done, 1.0))


def reporting(step: str, parts: Sequence[Part]) -> Iterator[Part]:
    for i, part in enumerate(parts):
        report(step, i / len(parts))
        yield part


def bars() -> "Progress":
    """They show in a terminal only, and vanish at the end."""
    from rich import progress
    from rich.console import Console

    label = progress.TextColumn("{task.description}", markup=False)
    columns = label, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    options = {"transient": True, "redirect_stdout": False, "redirect_stderr": False, "disable": not _is_terminal()}
    return progress.Progress(*columns, console=Console(stderr=True), **options)  # type: ignore[arg-type]


@contextlib.contextmanager
def following(name: str, job_now: Callable[[], Job | None]) -> Iterator[None]:
    """In a terminal, show a bar for a collection's job, from when there is one until the block ends."""
    if not _is_terminal():
        yield
        return
    ended = threading.Event()

    def show() -> None:
        shown = bars()
        task = shown.add_task(name, total=1)
        with contextlib.suppress(Error), contextlib.ExitStack() as showing:
            while not ended.wait(POLL_SECONDS):
                if job := job_now():
                    shown.update(task, description=f"lshknn, {name}: {job.step}", completed=job.done)
                    if not shown.live.is_started:
                        showing.enter_context(shown)

    (thread := threading.Thread(target=show, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())
