import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from ragtrace._util.keys import load_keys
from ragtrace.cli.options import KeyFiles, PolicyFile
from ragtrace.cli.stopping import catch_stop_signals

app = typer.Typer()


def _option(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, show_default=False)


@app.command()
def serve(
    store: Annotated[
        Path | None, _option("DIR", "The folder in which spans are kept. It is created if need be.")
    ] = None,
    config: Annotated[
        Path | None, _option("FILE", "A YAML file of these settings. Flags and variables overrule it.")
    ] = None,
    host: Annotated[
        str | None,
        _option(
            "ADDRESS",
            "The address to listen on. Default: 127.0.0.1. Off loopback, an ingest token and a read token are needed.",
        ),
    ] = None,
    http_port: Annotated[
        int | None, _option("N", "The port for OTLP/HTTP and the console. Default: 4318. 0 picks a free one.")
    ] = None,
    grpc_port: Annotated[int | None, _option("N", "The port for OTLP/gRPC, usually 4317. Off by default.")] = None,
    manifest: Annotated[
        list[Path] | None,
        _option(
            "PATH",
            "Judge requests as they arrive, by this manifest, access log or folder. Repeatable.",
            "--manifest",
            "-m",
        ),
    ] = None,
    sync: Annotated[
        Path | None,
        _option("FILE", "Run `ragtrace sync` with this configuration, and judge requests by its access log."),
    ] = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    ingest_token_file: Annotated[
        Path | None, _option("FILE", "A file with the token that is needed to send spans.")
    ] = None,
    read_token_file: Annotated[
        Path | None, _option("FILE", "A file with the token that is needed to read the console and the API.")
    ] = None,
    change_token_file: Annotated[
        Path | None, _option("FILE", "A file with the token that is needed to handle incidents and erase users.")
    ] = None,
    names_token_file: Annotated[
        Path | None, _option("FILE", "A file with the token that is needed to see names in the console.")
    ] = None,
    tls_cert: Annotated[Path | None, _option("FILE", "A PEM certificate chain, for both ports.")] = None,
    tls_key: Annotated[Path | None, _option("FILE", "The certificate's private key.")] = None,
    allowed_hosts: Annotated[
        list[str] | None, _option("NAME", "A further host name under which the console answers. Repeatable.")
    ] = None,
    jaeger_url: Annotated[str | None, _option("URL", "The address of Jaeger's UI, for the console to link to.")] = None,
    runs: Annotated[
        list[Path] | None, _option("DIR", "A folder of evaluation runs for the console to show. Repeatable.")
    ] = None,
    forward_url: Annotated[
        str | None, _option("URL", "Also send the scrubbed spans and their verdicts to this backend, such as Jaeger.")
    ] = None,
    forward_protocol: Annotated[
        str | None, _option("otlp|zipkin", "The protocol for --forward-url. Default: otlp.")
    ] = None,
    forward_headers_file: Annotated[
        Path | None, _option("FILE", "A file with HTTP headers for --forward-url, as name=value,name=value.")
    ] = None,
    webhook_url_file: Annotated[Path | None, _option("FILE", "A file with the URL to which alerts are posted.")] = None,
    webhook_secret_file: Annotated[
        Path | None, _option("FILE", "A file with the secret that signs the alerts.")
    ] = None,
    webhook_format: Annotated[str | None, _option("json|slack", "The format of the alerts. Default: json.")] = None,
    public_url: Annotated[
        str | None, _option("URL", "The console's address as its readers reach it, for the links in alerts.")
    ] = None,
    keep_attributes: Annotated[list[str] | None, _option("NAME", "Store this attribute in clear. Repeatable.")] = None,
    keep_span_names: Annotated[list[str] | None, _option("NAME", "Store this span name in clear. Repeatable.")] = None,
    pending_time: Annotated[
        str | None,
        _option(
            "DURATION", "How long after its last span an incomplete request counts as still arriving. Default: 30s."
        ),
    ] = None,
    reload_every: Annotated[
        str | None, _option("DURATION", "How often to check the manifest and the policy for changes. Default: 5s.")
    ] = None,
    permissions_wait: Annotated[
        str | None,
        _option("DURATION", "How long a verdict may wait for permissions as new as its request. Default: 5m."),
    ] = None,
    rejudge_window: Annotated[
        str | None,
        _option(
            "DURATION",
            "How far back to judge again after a restart, a new policy or a new undated manifest. Default: 1h.",
        ),
    ] = None,
    compact_every: Annotated[
        str | None, _option("DURATION", "How often to move new spans into the store's compressed files. Default: 60s.")
    ] = None,
    retention_age: Annotated[
        str | None, _option("DURATION", "Delete traces that are older than this, such as 30d. Off by default.")
    ] = None,
    retention_size: Annotated[
        str | None,
        _option("SIZE", "Delete the oldest traces when the store grows past this, such as 20GB. Off by default."),
    ] = None,
    max_request_size: Annotated[
        str | None, _option("SIZE", "The largest export to accept, before and after decompression. Default: 64MiB.")
    ] = None,
    max_inflight_size: Annotated[
        str | None, _option("SIZE", "The memory for all exports that are being received at once. Default: 256MiB.")
    ] = None,
    body_timeout: Annotated[
        str | None, _option("DURATION", "How long an export may take to arrive. Default: 30s.")
    ] = None,
) -> None:
    """Run the collector and its console.

    The collector receives OTLP traces, removes their names and text, and stores them. With --manifest or --sync, it
    also judges each request as it arrives.

    Each setting can also come from the environment (--http-port is RAGTRACE_HTTP_PORT) or from the settings file.
    Access tokens have no flags, since other users can read a command line. Set RAGTRACE_INGEST_TOKEN and
    RAGTRACE_READ_TOKEN, or name files that hold them.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "key_file")}

    from ragtrace.collector.settings import load_settings
    from ragtrace.console.servers import collector_with_console
    from ragtrace.evaluation.console_pages import Evaluations

    settings = load_settings(config, flags)
    keys = load_keys(key_file)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ragtrace").setLevel(logging.INFO)
    wait_for_stop = catch_stop_signals()
    with collector_with_console(settings, keys, [Evaluations(settings.runs)]) as collector:
        print(collector.describe(), f"console    {collector.http_url}/", sep="\n", flush=True)
        wait_for_stop()
