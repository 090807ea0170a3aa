"""`pidnn plant`: a simulated process behind a simulated PLC."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidnn.errors import PidnnError, UsageError

if TYPE_CHECKING:
    from pidnn_sim.plants import Plant

app = typer.Typer()

FASTEST_SCAN = 0.001  # s


class Protocol(StrEnum):
    TCP = "modbus-tcp"
    RTU = "modbus-rtu"
    ASCII = "modbus-ascii"
    OPCUA = "opcua"


class WordOrder(StrEnum):
    LOW = "low-first"
    HIGH = "high-first"


class Stage(StrEnum):
    ANALOGUE = "analogue"
    RELAY = "relay"
    THREE_STEP = "three-step"


class Fallback(StrEnum):
    PID = "pid"
    HOLD = "hold"
    SAFE = "safe"


def plant_named(name: str, coupled: bool = False) -> "Plant":
    from pidnn_sim.plants import PLANTS

    spelling = name.lower().replace("_", "-")
    if spelling not in PLANTS:
        raise UsageError(f"no plant is called {name!r}; there are {', '.join(PLANTS)}")
    if coupled and not PLANTS[spelling].partners:
        several = " or ".join(it.name for it in PLANTS.values() if it.partners)
        raise UsageError(f"--coupled needs a plant with several loops: {several}")
    return PLANTS[spelling]


def _fault_rates(faults: list[str]) -> dict[Any, float]:
    from pidnn_sim.modbus import WIRE_FAULTS

    rates = {}
    for fault in faults:
        kind, _, rate = fault.partition("=")
        try:
            rates[kind] = float(rate)
        except ValueError:
            rates[kind] = -1.0
        if kind not in WIRE_FAULTS or not 0 <= rates[kind] <= 1:
            raise UsageError(
                f"--fault {fault}: write KIND=RATE, such as drop=0.01, with a rate from 0 to 1 "
                f"and one of {', '.join(WIRE_FAULTS)}"
            )
    return rates


def _option(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, **limits)


@app.command()
def plant(
    name: Annotated[str | None, typer.Argument(help="Leave it out to list the plants.")] = None,
    protocol: Protocol = Protocol.TCP,
    host: Annotated[str, _option("Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _option("TCP port; 0 takes a free one.", min=0, max=65535)] = 5020,
    serial: Annotated[Path | None, _option("Serial port; a new path makes a pty there.")] = None,
    baudrate: Annotated[int, _option("Of a real serial port, at 8N1.", min=300)] = 9600,
    device_id: Annotated[int, _option("Unit id on a serial line.", min=1, max=247)] = 1,
    word_order: WordOrder = WordOrder.LOW,
    speed: Annotated[float, _option("Times faster than real time.", min=0.01)] = 1.0,
    copies: Annotated[int, _option("Plants behind the one PLC.", min=1, max=1000)] = 1,
    bridge: Annotated[bool, _option("Run the Structured Text bridge.")] = False,
    fallback: Annotated[Fallback, _option("The bridge's, when the daemon is gone.")] = Fallback.PID,
    local_pid: Annotated[bool, _option("The PLC's own PID runs the loop.")] = False,
    output: Annotated[Stage, _option("What drives the plant.")] = Stage.ANALOGUE,
    watchdog: Annotated[
        float | None, _option("Seconds without a heartbeat before the PLC takes over.", min=0)
    ] = None,
    loads: Annotated[bool, _option("Change the load at random times.")] = False,
    drift: Annotated[float | None, _option("Seconds from new to worn.", min=1)] = None,
    fault: Annotated[
        list[str] | None, _option("KIND=RATE for each Modbus request, such as drop=0.01.")
    ] = None,
    certificate: Annotated[Path | None, _option("OPC UA: encrypt with it.", exists=True)] = None,
    private_key: Annotated[Path | None, _option("OPC UA: its key.", exists=True)] = None,
    username: Annotated[
        str | None, _option("OPC UA: the one user, with the password in PIDNN_PLANT_PASSWORD.")
    ] = None,
    seed: Annotated[int, _option("Of the noise and the faults.", min=0)] = 0,
    until_input_ends: Annotated[
        bool, typer.Option("--until-input-ends", help="Stop when standard input is closed.")
    ] = False,
) -> None:
    """Serve a simulated plant as a PLC would, over Modbus or OPC UA."""
    from pidnn_sim.device import Protection
    from pidnn_sim.plants import PLANTS
    from pidnn_sim.program import PlainOptions
    from pidnn_sim.serve import (
        BridgeOptions,
        Endpoint,
        build_plc,
        serve,
        stop_with_input,
    )

    if name is None:
        for known in PLANTS.values():
            print(f"{known.name:15} {known.summary}")
        return
    model, rates = plant_named(name), _fault_rates(fault or [])
    options = PlainOptions(word_order == WordOrder.HIGH, local_pid, output.value, watchdog)
    password = os.environ.get("PIDNN_PLANT_PASSWORD", "")
    opcua, on_a_line = protocol == Protocol.OPCUA, protocol in (Protocol.RTU, Protocol.ASCII)
    for wrong, message in (
        (not model.period / speed >= FASTEST_SCAN, "--speed is too high: a scan takes 1 ms"),
        (on_a_line != bool(serial), "give --serial with RTU and ASCII, and only then"),
        (bridge and options != PlainOptions(watchdog=watchdog), "the bridge has its own registers"),
        (bridge and copies > 32, "the bridge has 32 slots"),
        (rates and opcua, "--fault is for Modbus; over OPC UA write the upset_fault node"),
        (bool(certificate) != bool(private_key), "give both --certificate and --private-key"),
        (certificate and not opcua, "--certificate is for --protocol opcua"),
        (username and not certificate, "--username needs --certificate"),
        (username and not password, "--username needs a password in PIDNN_PLANT_PASSWORD"),
    ):
        if wrong:
            raise UsageError(message)
    if until_input_ends:
        stop_with_input()
    try:
        guard = BridgeOptions(fallback.value, watchdog)
        plc = build_plc(model, copies, speed, guard if bridge else options, seed)
        plc.load_interval = model.event_interval / speed if loads else None
        plc.wear_time = drift
        protection = None
        if certificate and private_key:
            protection = Protection(certificate, private_key, username, password)
        serve(
            plc,
            Endpoint(protocol, host, port, serial, baudrate, device_id, rates, seed, protection),
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise PidnnError(f"cannot serve on {serial or f'{host}:{port}'}: {error}") from None
