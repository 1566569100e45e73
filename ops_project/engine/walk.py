"""Visits a run's nodes on several threads, each after those that it follows."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from graphlib import TopologicalSorter
from queue import Empty, Queue

_POLL_SECONDS = 0.2


def walk(
    sorter: "TopologicalSorter[str]",
    visit: Callable[[str], None],
    threads: int,
    stop: Callable[[], bool],
    interrupt: Callable[[], None],
    abandoned: threading.Event,
) -> None:
    """Every node is visited even after `stop`, while `interrupt` cuts short those in flight."""
    # Not a SimpleQueue: its timeout is lost for good if a signal handler outlasts it.
    done: Queue[tuple[str, Future[None]]] = Queue()

    def submit(pool: ThreadPoolExecutor, id: str) -> None:
        pool.submit(visit, id).add_done_callback(lambda future: done.put((id, future)))

    sorter.prepare()
    with ThreadPoolExecutor(threads, thread_name_prefix="Thread") as pool:
        try:
            while sorter.is_active():
                for id in sorter.get_ready():
                    submit(pool, id)
                try:
                    id, future = done.get(timeout=_POLL_SECONDS)
                except Empty:
                    if stop():  # Again and again: a node may start a new statement after each.
                        interrupt()
                    continue
                future.result()
                sorter.done(id)
        except BaseException:
            abandoned.set()
            interrupt()
            raise
