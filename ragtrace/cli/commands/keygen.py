import typer

from ragtrace.contract.tokens import generate_key

app = typer.Typer()


@app.command()
def keygen() -> None:
    """Print a new random key.

    Set it as RAGTRACE_KEY for your service, the collector and the gate, and keep it secret.
    """
    print(generate_key())
