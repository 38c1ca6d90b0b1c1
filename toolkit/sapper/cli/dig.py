from typing import TYPE_CHECKING, Annotated

import typer

from sapper.cli.live import Address, KeyFile
from sapper.cli.shared import print_line

if TYPE_CHECKING:
    from sapper_protocol import Console
    from sapper_protocol.inbound import Verdict

EXIT_LEARNING_REFUSED = 3
"""The exit status when a report is journalled, but no model is learned from it."""
LEARNING_TIMEOUT_S = 300.0
_VERDICTS: dict[str, Verdict] = {
    "mine": "mine",
    "false-alarm": "false_alarm",
    "false": "false_alarm",
    "other": "other",
    "missed": "missed",
}
_VERDICT_NAMES = "mine, false-alarm, other or missed"

By = Annotated[str, typer.Option(help="Who reports.", metavar="NAME")]
Note = Annotated[str, typer.Option(metavar="TEXT")]


def dig(
    verdict: Annotated[
        str,
        typer.Argument(
            help=f"{_VERDICT_NAMES}. `other` is a find that is not a mine, such as ordnance.",
            metavar="VERDICT",
        ),
    ],
    ids: Annotated[
        list[int] | None, typer.Argument(help="The alarms that were dug.", metavar="[ID...]")
    ] = None,
    found: Annotated[str, typer.Option(help="What was found.", metavar="TEXT")] = "",
    depth_m: Annotated[float | None, typer.Option(help="The depth of its top.")] = None,
    along_m: Annotated[float | None, typer.Option(help="Of a missed mine.")] = None,
    across_m: Annotated[
        float | None, typer.Option(help="Of a missed mine, as in the exports' across_m.")
    ] = None,
    lane: Annotated[
        str | None, typer.Option(help="Of a missed mine; else the latest.", metavar="ID")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the learner's result.")] = True,
    by: By = "",
    note: Note = "",
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Report what a dig found. The daemon learns from it, or says why not."""
    from sapper_config.base import InputError
    from sapper_protocol import Console

    parsed = _VERDICTS.get(verdict.lower().replace("_", "-").replace(" ", "-"))
    if parsed is None:
        raise InputError(f"the verdict is {verdict!r}: it must be {_VERDICT_NAMES}")
    if parsed == "missed" and (ids or along_m is None or across_m is None):
        raise InputError("a missed mine takes --along-m and --across-m, and no alarm id")
    if parsed != "missed" and not (ids and (along_m, across_m, lane) == (None, None, None)):
        raise InputError(f"{verdict} takes the ids of alarms, and no position")
    position = {"along_m": along_m, "across_m": across_m, "lane": lane}
    details = {"found": found, "depth_m": depth_m, "by": by, "note": note}
    client, report_seqs = Console(address, key), []
    for alarm_id in dict.fromkeys(ids) if ids else (None,):
        event = client.dig(parsed, alarm_id, **position, **details)
        location = f"{event.along_m:.2f} m along, {event.across_m:.2f} m across"
        print_line(f"dig {event.seq}: {parsed.replace('_', ' ')} at {location}")
        report_seqs.append(event.seq)
    if wait:
        print_learning_outcomes(client, report_seqs)


def print_learning_outcomes(client: Console, report_seqs: list[int]) -> None:
    if all(process.role != "learner" for process in client.status().processes):
        return print_line("journalled; this daemon's settings turn learning off")
    is_refused = False
    for seq in report_seqs:
        result = client.outcome(seq, LEARNING_TIMEOUT_S)
        print_line(f"report {seq} {result.outcome}: {result.reason} (model {result.model})")
        if result.offer:
            print_line(f"offered: {result.offer.summary}")
            print_line(f"select it with: sapper models --use {result.offer.model}")
        is_refused |= result.outcome == "refused"
    if is_refused:
        raise typer.Exit(EXIT_LEARNING_REFUSED)
