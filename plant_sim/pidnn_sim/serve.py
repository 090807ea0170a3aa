"""Putting a simulated PLC on the wire."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pidnn_sim.device import UPSETS_AT, Protection, SimulatedPlc
from pidnn_sim.modbus import SerialFraming, WireFault, WireFaults, serve_serial, serve_tcp
from pidnn_sim.plants import Plant, RunningPlant
from pidnn_sim.program import PlainOptions, PlainProgram, Program


@dataclass(frozen=True)
class BridgeOptions:
    fallback: Literal["pid", "hold", "safe"] = "pid"
    timeout: float | None = None


@dataclass(frozen=True)
class Endpoint:
    protocol: str
    host: str
    port: int
    serial: Path | None
    baudrate: int
    device_id: int
    fault_rates: Mapping[WireFault, float]
    seed: int
    protection: Protection | None


def build_plc(
    plant: Plant, copies: int, speed: float, options: PlainOptions | BridgeOptions, seed: int = 0
) -> SimulatedPlc:
    plants = [RunningPlant(plant, seed=seed + copy) for copy in range(copies)]
    scan_time = plant.period / speed
    program: Program
    if isinstance(options, BridgeOptions):
        from pidnn_sim.bridge import BridgeProgram

        program = BridgeProgram(plant, plants, scan_time, speed, options.fallback, options.timeout)
    else:
        program = PlainProgram(plants, scan_time, options)
    return SimulatedPlc(plants, program, scan_time)


def stop_with_input() -> None:
    """So that a plant cannot outlive the program that started it, however that one ends."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def serve(plc: SimulatedPlc, endpoint: Endpoint) -> None:
    """Until SIGINT or SIGTERM. The first line that it prints says that it is ready, and where."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(plc, endpoint))


async def _serve(plc: SimulatedPlc, endpoint: Endpoint) -> None:
    faults = WireFaults(endpoint.fault_rates, endpoint.seed)
    if endpoint.protocol == "opcua":
        from pidnn_sim.opcua import APPLICATION, OpcUaFace
        from pidnn_sim.opcua_bridge import BridgeFace

        plain = isinstance(plc.program, PlainProgram)
        face = (OpcUaFace if plain else BridgeFace)(plc, endpoint.protection)
        port = await face.start(endpoint.host, endpoint.port)
        nodes = f"nodes: ns=4;s={APPLICATION}{face.FOLDER}.NAME"
        prefix = f'; the link needs node_prefix = "ns=4;s={APPLICATION}"'
        _announce(plc, endpoint, f"{endpoint.host}:{port}", nodes + prefix * (not plain))
        await plc.run(face.exchange)
    elif endpoint.serial is not None:
        from pidnn_sim.serial_line import serial_line

        framing: SerialFraming = "rtu" if endpoint.protocol == "modbus-rtu" else "ascii"
        with serial_line(endpoint.serial, endpoint.baudrate) as line:
            _announce(plc, endpoint, str(endpoint.serial), _registers(plc))
            devices = {endpoint.device_id: plc}
            await asyncio.gather(serve_serial(devices, *line, framing, faults), plc.run())
    else:
        server = await serve_tcp(plc, endpoint.host, endpoint.port, faults)
        port = server.sockets[0].getsockname()[1]
        _announce(plc, endpoint, f"{endpoint.host}:{port}", _registers(plc))
        await plc.run()


def _registers(plc: SimulatedPlc) -> str:
    if not isinstance(plc.program, PlainProgram):
        return f"registers: the bridge's, and upsets from {UPSETS_AT}"
    named = ", ".join(f"{name} {address}" for name, address in plc.program.addresses.items())
    return f"registers: {named}, upsets {UPSETS_AT}"


def _announce(plc: SimulatedPlc, endpoint: Endpoint, where: str, layout: str) -> None:
    plant = plc.plants[0].plant
    speed = plant.period / plc.scan_time
    print(
        f"{plant.name} serves {endpoint.protocol} on {where}\n{layout}\n"
        f"loop: period = {plc.scan_time:g}, pv range = {list(plant.pv.range)}, "
        f"output range = {list(plant.output.range)}, "
        f"output_raises_pv = {str(plant.output_raises_pv).lower()}, "
        f"kp = {plant.kp:g}, ti = {plant.ti / speed:g}, setpoint = {plant.usual_setpoint:g}",
        flush=True,
    )
