from typing import Annotated

import typer

from sapper.cli.dig import By, Note, print_learning_outcomes
from sapper.cli.live import Address, KeyFile, StateDir, resolve_state_dir
from sapper.cli.shared import print_line, print_warnings


def models(
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the model before the one in use.")
    ] = False,
    use: Annotated[
        str | None,
        typer.Option(
            help="Change to a stored or offered model, or to a file that passes the safety check.",
            metavar="NAME|FILE",
        ),
    ] = None,
    withdraw: Annotated[
        list[int] | None,
        typer.Option(help="Take back a wrong dig, and what was learned from it.", metavar="DIG"),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the history as JSON.")] = False,
    by: By = "",
    note: Note = "",
    state_dir: StateDir = None,
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """List the daemon's models and digs, go back to an earlier model, or withdraw a dig."""
    from json import dumps

    from sapper_config.base import InputError
    from sapper_protocol import Console

    if rollback + (use is not None) + bool(withdraw) > 1:
        raise InputError("give one of --rollback, --use and --withdraw at a time")
    console = Console(address, key)
    if withdraw:
        reports = []
        for dig in dict.fromkeys(withdraw):
            reports.append(console.withdraw(dig, by, note).seq)
            print_line(f"dig {dig} withdrawn")
        return print_learning_outcomes(console, reports)

    from sapper.model_history import ModelHistory

    history = ModelHistory(resolve_state_dir(state_dir))
    if not rollback and use is None:
        for line in [dumps(history.to_dict())] if json else history.format_lines():
            print_line(line)
        return None
    live, replay = history.resolve_models(console.status().model)
    # A roll-back first undoes what replays and simulations have taught.
    name = use if use is not None else live if replay != live else history.find_previous(live)
    name, warnings = history.admit_model(name, live)
    print_warnings(warnings)
    replaced = " and ".join(dict.fromkeys(old for old in (live, replay) if old != name))
    if replaced:
        console.use_model(name, by, note or ("rolled back" if rollback else ""))
    return print_line(f"model {name} is in use" + (f", in place of {replaced}" if replaced else ""))
