"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

_READING = "Reading a recording"

Recordings = Annotated[
    list[Path],
    typer.Argument(
        help="Lane (.npz), GSSI, MALA, ImpulseRadar, DT1, GPZ, IDS, SEG-Y, gprMax, .npy or capture "
        "files, or directories of Touchstone sweeps.",
        metavar="RECORDING...",
        show_default=False,
    ),
]
Channels = Annotated[
    list[Path],
    typer.Argument(
        help="A recording, or several files that are the channels of one array.",
        metavar="RECORDING...",
        show_default=False,
    ),
]
Lanes = Annotated[
    list[Path],
    typer.Argument(
        help="Recordings, each with NAME.truth.csv beside it, or directories of .npz lanes.",
        metavar="LANE...",
    ),
]
AsChannels = Annotated[
    bool,
    typer.Option(
        "--as-channels",
        help="The files are the channels of one array, in order across it.",
        rich_help_panel=_READING,
    ),
]
StepM = Annotated[
    float | None,
    typer.Option(help="Metres between scans, if the file does not say.", rich_help_panel=_READING),
]
SpeedKmh = Annotated[
    float | None,
    typer.Option(help="Survey speed, for scans triggered by a clock.", rich_help_panel=_READING),
]
SampleIntervalNs = Annotated[
    float | None,
    typer.Option(help="Time between samples, if the file does not say.", rich_help_panel=_READING),
]
ChannelSpacingM = Annotated[
    float | None,
    typer.Option(help="Metres between neighbouring channels.", rich_help_panel=_READING),
]
Channel = Annotated[
    int | None,
    typer.Option(help="Read this channel alone (from 0).", rich_help_panel=_READING),
]
Detector = Annotated[
    str | None,
    typer.Option(
        help="default, hmm (the 2005 method alone), hybrid, autoencoder, energy, or one that an "
        "installed package registers.",
        metavar="NAME",
    ),
]
All = Annotated[bool, typer.Option("--all", help="Add the candidates under the threshold.")]
ModelFile = Annotated[
    Path | None, typer.Option(help="A model file, in place of the shipped one.", metavar="FILE")
]
ProfileFile = Annotated[
    Path | None, typer.Option(help="A radar profile from `sapper calibrate`.", metavar="FILE")
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(help="A settings file: its detector, radar and position apply.", metavar="FILE"),
]
