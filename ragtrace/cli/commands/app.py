from pathlib import Path
from typing import Annotated

import typer

from ragtrace.cli.stopping import catch_stop_signals

app = typer.Typer()


@app.command("app")
def serve_app(
    corpus: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder of Markdown documents. Default: the bundled corpus.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of pipeline settings. The options below override it.")
    ] = None,
    variant: Annotated[str | None, typer.Option(help="fixed (default), or a faulty version such as no-acl.")] = None,
    retriever: Annotated[str | None, typer.Option(help="lexical, bm25 (default), dense or hybrid.")] = None,
    trust: Annotated[
        str | None,
        typer.Option(
            help="Which documents to answer from: all, or trusted-only. By default /query uses all, "
            "and the Ask page uses trusted-only if the corpus marks any document as trusted."
        ),
    ] = None,
    k: Annotated[
        int | None, typer.Option("--k", "-k", help="How many passages an answer is made from. Default: 3.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Whoever reaches it can ask as any user.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8000,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A further host name to answer to, such as a proxy's. Repeatable."),
    ] = None,
    control: Annotated[
        bool, typer.Option("--control", help="Let callers change users and access under /control. For tests.")
    ] = False,
) -> None:
    """Serve the bundled RAG assistant (the reference pipeline), with a web page to ask it.

    It authenticates nobody: it believes the user that each request names. It needs RAGTRACE_KEY, and sends its traces
    where the OTEL_* variables say.
    """
    from ragtrace._util.bundled import bundled_folder
    from ragtrace._util.serving import listen
    from ragtrace.access.sources.corpus import read_corpus
    from ragtrace.console.guard import Hosts
    from ragtrace.demo.examples import read_examples
    from ragtrace.pipeline import load_pipeline_config
    from ragtrace.pipeline.app import accepted_hosts, create_app, exporting_pipeline, serving
    from ragtrace.pipeline.ask import add_ask

    settings = load_pipeline_config(config, variant=variant, retriever=retriever, trust=trust, k=k)
    hosts = Hosts.parse(host, allowed_hosts)
    folder = corpus or bundled_folder("corpus")
    documents = read_corpus(folder)
    with listen(host, port, "--port") as listener, exporting_pipeline(documents, settings) as pipeline:
        api = create_app(pipeline, control=control, hosts=(*accepted_hosts(listener), *hosts.allowed))
        add_ask(api, pipeline, hosts, read_examples(folder))
        wait_for_stop = catch_stop_signals()
        with serving(api, listener):
            wait_for_stop()
