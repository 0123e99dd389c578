"""One plain URL, for a fixed set of monitors."""

from collections.abc import Iterable

from latentwatch.notify.notifier import Notifier
from latentwatch.notify.settings import NotifySettings
from latentwatch.store import Store


class Webhook:
    def __init__(self, url: str, store: Store, monitors: Iterable[str]) -> None:
        names = list(monitors)
        notifier = Notifier(store, NotifySettings(), webhooks=[url], monitors=lambda: names, url="")
        self.subscribe, self.run = notifier.subscribe, notifier.run
        self.outboxes = [outbox for name in names for outbox in notifier.outboxes(name)]
