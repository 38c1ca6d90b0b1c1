"""The option that lifts the guard of `sapper.formats.outputs.check_outputs`."""

from typing import Annotated

import typer

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace an existing recording, truth file or model."),
]
