from typing import Annotated

import typer

from ragtrace._util.bundled import SchemaName, published_schema

app = typer.Typer()


@app.command()
def schema(
    name: Annotated[SchemaName, typer.Argument(metavar="KIND", help="The kind of file whose schema to print.")],
) -> None:
    """Print the JSON Schema of a manifest, policy or report."""
    print(published_schema(name), end="")
