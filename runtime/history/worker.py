"""A thread for work on the disk, which must never hold up detection."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

MAX_TASKS = 2000
PATIENCE_SECONDS = 2  # A disk that hangs delays an alarm by no more than this.


class Worker:
    """Runs tasks in order. Unlike a thread pool, it lets the process end while the disk hangs."""

    def __init__(self) -> None:
        self._tasks: queue.Queue[tuple[Callable[[], object], Future]] = queue.Queue(MAX_TASKS)
        self._late: Future | None = None
        self.error: str | None = None  # Why the latest task that failed did so. Whoever reports it resets it.
        threading.Thread(target=self._run, name="powerrt disk", daemon=True).start()

    def submit(self, task: Callable[[], object]) -> Future | None:
        """Queue `task`, or return None if the disk is too far behind. The future gives why the task failed, or None."""
        try:
            self._tasks.put_nowait((task, future := Future[str | None]()))
        except queue.Full:
            self.error = "the disk is too slow"
            return None
        return future

    def run(self, task: Callable[[], object]) -> str | None:
        """Queue `task` and wait for it, unless the disk is known to hang. Return why it is not done, or None."""
        future = self.submit(task)
        if future and not (self._late and not self._late.done()):
            self._late = None if wait([future], PATIENCE_SECONDS).done else future
        return future.result() if future and future.done() else "the disk is not answering"

    def _run(self) -> None:
        while True:
            task, future = self._tasks.get()
            try:
                task()
                future.set_result(None)
            except Exception as error:  # Whatever fails here, the guard must go on, and is told of it.
                self.error = str(error)
                future.set_result(self.error)
