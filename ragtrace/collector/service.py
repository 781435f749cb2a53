"""Puts a collector together, and takes it apart in the order that loses nothing."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

from fastapi import FastAPI

from ragtrace._util.files import identity
from ragtrace._util.serving import GRACE_SECONDS, authority, check_tls, listen, serve_http
from ragtrace.collector.erasing import carry_out_orders
from ragtrace.collector.forwarding import Forwarder
from ragtrace.collector.http import create_app, read_routes
from ragtrace.collector.ingest import Ingest
from ragtrace.collector.keys import KEYS, KeyWatch
from ragtrace.collector.live import GatingProgress, LiveGate
from ragtrace.collector.monitoring import GateMetrics, Health, Job, Metrics, StoreWatch, log
from ragtrace.collector.reloading import Reloader
from ragtrace.collector.settings import Settings, is_loopback
from ragtrace.collector.syncing import LagWatch, Syncer
from ragtrace.collector.verdicts import VerdictWriter
from ragtrace.collector.webhook import Notifier, Webhook
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.tokens import MISSING_KEY, Key
from ragtrace.store import Cursor, Retention, Store
from ragtrace.store.incidents import LOST_COVERAGE, STALE_PERMISSIONS
from ragtrace.store.layout import INCIDENTS, VERDICTS
from ragtrace.traces.remote import Sender

# These name both a task and its cursor in the store.
FORWARDING = "forwarding"
GATING = "gating"

RELOAD, SYNC, PERMISSIONS = "reload", "sync", "permissions"
BACKLOG, DAMAGE, WEBHOOK = "backlog", "damage", "webhook"

_POLL_SECONDS = 0.1
_WATCH_SECONDS = 0.5
# Python's default is less than one batch of spans, whose objects it would then walk again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Collector:
    """Serves in background threads from `__enter__` to `__exit__`.

    `extend` may add routes to the web application before it starts. They need the read token, as ours do.
    """

    http_url: str
    grpc_address: str | None = None
    # For the console. They are there by the time that `extend` is called; `coverage` only with a manifest.
    store: Store
    reloader: Reloader
    health: Health
    coverage: GatingProgress | None = None

    def __init__(
        self, settings: Settings, keys: Sequence[Key], *, extend: Callable[[FastAPI], None] | None = None
    ) -> None:
        if not keys:
            raise RagtraceError(MISSING_KEY)
        self.settings = settings
        self._keys = list(keys)
        self._extend = extend
        self._running = ExitStack()
        self._forwards_to = ""
        self._syncer: Syncer | None = None
        self._live: LiveGate | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def describe(self) -> str:
        settings = self.settings
        lines = {
            "OTLP/HTTP": self.http_url,
            "OTLP/gRPC": self.grpc_address,
            "store": settings.store,
            "key id": self._keys[0].id,
            "gating": ", ".join(map(str, settings.manifest)) or "off (no --manifest)",
            "forwards": self._forwards_to,
            "webhook": settings.webhook_url and settings.webhook_format,
        }
        return "\n".join(f"{label:<9}  {value}" for label, value in lines.items() if value)

    def _start(self, stack: ExitStack) -> None:
        settings, metrics = self.settings, Metrics()
        health = self.health = Health(metrics)
        _collect_garbage_less_often(stack)
        check_tls(settings.tls_cert, settings.tls_key)
        if settings.sync:
            settings = self.settings = self._start_sync(stack, settings.sync, metrics, health)
        if settings.webhook_url and not settings.manifest:
            raise RagtraceError("a webhook needs --manifest or --sync: without live gating it would never be called")
        reloader = self.reloader = Reloader(settings, self._keys)
        listener = stack.enter_context(listen(settings.host, settings.http_port, "--http-port"))
        store = self.store = stack.enter_context(_open_store(settings))
        watch = StoreWatch(store, metrics)
        stack.enter_context(Job("upkeep", watch.step, _WATCH_SECONDS, health))
        stack.enter_context(Job(DAMAGE, watch.check_damage, _WATCH_SECONDS, health))
        outbox = self._start_forwarding(stack, store, metrics, health)
        _keep_notices(store, settings)
        self._start_gating(stack, store, reloader, outbox, metrics, health)
        erase = partial(carry_out_orders, store, lambda: reloader.current.built_in, self._live)
        stack.enter_context(Job("erasure", erase, _WATCH_SECONDS, health, GRACE_SECONDS))
        if settings.manifest or settings.policy:
            stack.enter_context(Job(RELOAD, reloader.poll, min(settings.reload_every, _POLL_SECONDS), health))

        ingest = Ingest(store, reloader.scrub, settings, metrics, health)
        stack.enter_context(Job("recovery", ingest.review_health, _WATCH_SECONDS, health))
        app = create_app(settings, ingest, read_routes(store, metrics, gating=bool(settings.manifest)), health)
        if self._extend:
            self._extend(app)
        if settings.grpc_port is not None:
            from ragtrace.collector.grpc_receiver import serve_grpc

            self.grpc_address = stack.enter_context(serve_grpc(settings, ingest, settings.grpc_port))
        self.http_url = f"{'https' if settings.tls_cert else 'http'}://{authority(*listener.getsockname()[:2])}"
        self._start_webhook(stack)
        stack.enter_context(serve_http(app, listener, settings.tls_cert, settings.tls_key))
        if settings.tls_cert is None and not is_loopback(settings.host):
            log.warning("listening off loopback without TLS: tokens and unscrubbed spans cross the network in clear")

    def _start_sync(self, stack: ExitStack, config: Path, metrics: Metrics, health: Health) -> Settings:
        """Returns the settings with the sync's log among the manifests."""
        from ragtrace.access.sync import Sync

        # Closed before its job is waited for, since that is what gives up a long read.
        jobs = stack.enter_context(ExitStack())
        sync = stack.enter_context(Sync(config, self._keys))
        self._syncer = Syncer(sync, metrics)
        jobs.enter_context(Job(SYNC, self._syncer.step, _POLL_SECONDS, health))
        others = [path for path in self.settings.manifest if identity(path) != identity(sync.log_path)]
        return self.settings.model_copy(update={"manifest": (*others, sync.log_path)})

    def _start_forwarding(self, stack: ExitStack, store: Store, metrics: Metrics, health: Health) -> Cursor | None:
        settings = self.settings
        if settings.forward_url is None:
            _stop_keeping(store, FORWARDING, "`ragtrace export --to`")
            return None
        sender = Sender(settings.forward_url, settings.forward_protocol, settings.headers_to_forward())
        self._forwards_to = stack.enter_context(sender).destination
        cursor = store.cursor(FORWARDING)
        forwarder = Forwarder(cursor, sender, metrics)
        stack.enter_context(Job(FORWARDING, forwarder.step, _POLL_SECONDS, health, GRACE_SECONDS))
        return cursor

    def _start_webhook(self, stack: ExitStack) -> None:
        if self.settings.webhook_url:
            webhook = stack.enter_context(closing(Webhook(self.settings, self.http_url)))
            watched = {PERMISSIONS: STALE_PERMISSIONS, RELOAD: STALE_PERMISSIONS}
            watched |= dict.fromkeys((KEYS, GATING, BACKLOG, DAMAGE), LOST_COVERAGE)
            notifier = Notifier(self.store.incidents, webhook, self.reloader, self.health, watched)
            stack.enter_context(Job(WEBHOOK, notifier.step, _WATCH_SECONDS, self.health))

    def _start_gating(
        self,
        stack: ExitStack,
        store: Store,
        reloader: Reloader,
        outbox: Cursor | None,
        metrics: Metrics,
        health: Health,
    ) -> None:
        if not self.settings.manifest:
            _stop_keeping(store, GATING, "`ragtrace gate`")
            if (store.path / VERDICTS).exists():
                store.verdicts.judged_from_ns = None
            return
        keys = KeyWatch(store, reloader)
        try:
            keys.step()
        except RagtraceError as error:
            health.failed(KEYS, error)
        stack.enter_context(Job(KEYS, keys.step, _WATCH_SECONDS, health))
        counts = GateMetrics(metrics)
        counts.manifest_age.set_function(reloader.manifest_age)
        counts.manifest_loaded.set_function(lambda: reloader.current.loaded_at)
        writer = VerdictWriter(store.verdicts, store.incidents, counts, outbox.put if outbox else None)
        live = LiveGate(
            store, store.cursor(GATING), reloader, (self._syncer or reloader).ask, writer, self.settings, counts, health
        )
        self._live = stack.enter_context(closing(live))
        watch = LagWatch(reloader, self.settings.permissions_wait, metrics)
        stack.enter_context(Job(PERMISSIONS, watch.step, _WATCH_SECONDS, health))
        self.coverage = GatingProgress(store, live, self.settings.rejudge_window)
        stack.enter_context(Job(BACKLOG, live.check_lag, _WATCH_SECONDS, health))
        stack.enter_context(Job(GATING, live.step, _POLL_SECONDS, health, GRACE_SECONDS))


def _collect_garbage_less_often(stack: ExitStack) -> None:
    threshold = gc.get_threshold()[0]
    if 0 < threshold < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        stack.callback(gc.set_threshold, threshold)


def _open_store(settings: Settings) -> Store:
    return Store(
        settings.store,
        pending_seconds=settings.pending_time,
        compact_seconds=settings.compact_every,
        retention=Retention(settings.retention_age, settings.retention_size),
        despite_damage=True,
    )


def _keep_notices(store: Store, settings: Settings) -> None:
    wanted = settings.webhook_url is not None
    if (wanted or (store.path / INCIDENTS).exists()) and (unsent := store.incidents.keep_notices(wanted)):
        log.warning("the webhook is now off, and %d notices were waiting for it: see `ragtrace incident list`.", unsent)


def _stop_keeping(store: Store, task: str, remedy: str) -> None:
    """A cursor that nobody reads would make the inbox grow for ever."""
    if backlog := store.cursor(task).backlog():
        log.warning(
            "%s is now off, and %d spans were waiting for it. They stay in the store: use %s.", task, backlog, remedy
        )
    store.drop_cursor(task)
