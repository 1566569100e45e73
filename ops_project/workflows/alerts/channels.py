"""Delivery through Apprise. What a channel did not take waits in the ledger for it."""

import logging
import re
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from ops_project.errors import OpsError
from ops_project.ledger.store import Ledger
from ops_project.planning.digest import digest
from ops_project.project.config_file import expand_variables
from ops_project.redaction import redact

DEADLINE_SECONDS = 10
"""For all channels together."""
_RETRY_SECONDS = 60
_MOST_WAITING = 20
_SCOPE = "alerts/outbox"
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")

_log = logging.getLogger(__name__)


class Message(NamedTuple):
    kind: str
    """Apprise's notification type."""
    title: str
    body: str


class _Channel(threading.Thread):
    """A daemon, so that a server which never answers cannot keep the process alive."""

    def __init__(self, label: str, url: str, waiting: list[Message]) -> None:
        super().__init__(name=label, daemon=True)
        self.url = url
        self.waiting = waiting
        self.problem = "it did not answer in time"

    def run(self) -> None:
        import apprise

        sender = apprise.Apprise()
        if not sender.add(self.url):
            self.problem = "it is not a URL that Apprise knows"
            return
        while self.waiting:
            kind, title, body = self.waiting[0]
            # As text, which Apprise escapes for channels that read HTML or Markdown.
            if not sender.notify(body, title, apprise.NotifyType(kind), apprise.NotifyFormat.TEXT):
                self.problem = "it is down, or refused the message"
                return
            self.waiting.pop(0)


def deliver(ledger: Ledger, urls: Sequence[str], messages: Sequence[Message]) -> None:
    addresses = _addresses(urls)
    fresh = [Message(m.kind, _safe(m.title), _safe(m.body)) for m in messages]
    channels = []
    for label, url in addresses.items():
        outbox = ledger.get(_SCOPE, digest(url))
        if fresh or (outbox and time.time() >= outbox["retry_at"]):
            kept = [Message(*message) for message in outbox["waiting"]] if outbox else []
            channels.append(_Channel(label, url, [*kept, *fresh][-_MOST_WAITING:]))
    if not channels:
        return
    _load_apprise()
    for channel in channels:
        channel.start()
    deadline = time.monotonic() + DEADLINE_SECONDS
    for channel in channels:
        channel.join(max(0, deadline - time.monotonic()))
        _keep_undelivered(ledger, channel)


def _keep_undelivered(ledger: Ledger, channel: _Channel) -> None:
    waiting, channel.waiting[1:] = [list(message) for message in channel.waiting], []
    if not waiting:
        ledger.delete(_SCOPE, digest(channel.url))
        return
    _log.warning("could not alert %s: %s. The alert is kept.", channel.name, channel.problem)
    outbox = {"waiting": waiting, "retry_at": time.time() + _RETRY_SECONDS}
    ledger.put(_SCOPE, digest(channel.url), outbox)


def _addresses(urls: Sequence[str]) -> dict[str, str]:
    """By their place in ops.yml, which is all of them that is safe to show."""
    addresses = {}
    for index, written in enumerate(urls):
        label = f"alerts.urls[{index}]"
        try:
            addresses[label] = expand_variables(written, label)
        except OpsError as error:
            _log.warning("could not alert: %s", error.message)
    return addresses


def _safe(text: str) -> str:
    return redact(_COLOURS.sub("", text))


def _load_apprise() -> None:
    """Here rather than in the threads, so that loading does not count against the deadline."""
    import apprise

    apprise.Apprise().add("json://localhost")  # Loads its plugins, and sends nothing.
    logging.getLogger("apprise").addFilter(_mask)


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True
