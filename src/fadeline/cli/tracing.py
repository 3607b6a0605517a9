"""`fadeline trace`."""

from pathlib import Path
from typing import Annotated

import typer

from fadeline.cli import terminal
from fadeline.errors import InputError


def trace(
    scene: Annotated[str, typer.Argument(help="One of Sionna RT's scenes, such as munich, or a Mitsuba file.")],
    station: Annotated[str, typer.Option(metavar="X,Y,Z", help="Where the base station stands, in metres.")],
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The file to write, for radio.channel.")],
    clients: Annotated[int, typer.Option(metavar="N", help="How many clients to place.")] = 40,
    carrier: Annotated[str, typer.Option(metavar="Q", help="The carrier frequency.")] = "3.5GHz",
    radius: Annotated[str, typer.Option(metavar="Q", help="How far away a client may stand.")] = "250m",
    height: Annotated[str, typer.Option(metavar="Q", help="The clients' height in the scene.")] = "1.5m",
    antennas: Annotated[
        int | None, typer.Option(metavar="N", help="Write so many antennas' coefficients, in place of gains.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="Of the places and the rays.")] = 0,
) -> None:
    """Trace a scene into a file of clients' channels. It needs the extra raytracing.

    \b
    Example:
      fadeline trace munich --station 8.5,21,27 --out munich.npz
    """
    with terminal.reporting():
        from fadeline.raytracing import trace_site
        from fadeline.units import COORDINATE, DISTANCE, FREQUENCY, parse_named

        if len(station_m := [parse_named("--station", COORDINATE, each) for each in station.split(",")]) != 3:
            raise InputError("--station takes three numbers, such as 8.5,21,27.")
        with terminal.spinner("Tracing"):
            gain = trace_site(
                scene,
                station_m,
                out,
                carrier_hz=parse_named("--carrier", FREQUENCY, carrier),
                clients=clients,
                radius_m=parse_named("--radius", DISTANCE, radius),
                height_m=parse_named("--height", COORDINATE, height),
                antennas=antennas,
                seed=seed,
            )
    print(f"Wrote {out}: {clients} clients, of whom {int((gain == 0).sum())} have no path.")
