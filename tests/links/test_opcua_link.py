import asyncio
import contextlib
import logging
import subprocess
import time

import numpy as np
import pytest
from asyncua import ua
from asyncua.server.internal_session import InternalSession

from fixtures.processes import eventually, new_plc, running
from pidnn.config.links import OpcUaSettings, Point
from pidnn.links.opcua import OpcUaLink
from pidnn_sim.device import Protection
from pidnn_sim.opcua import APPLICATION, VARIABLES, OpcUaFace
from pidnn_sim.plants import Fault


@contextlib.asynccontextmanager
async def served(protection=None):
    plc = new_plc()
    face = OpcUaFace(plc, protection)
    port = await face.start("127.0.0.1", 0)
    try:
        yield plc, face, port
    finally:
        await face.server.stop()


@contextlib.asynccontextmanager
async def linked(port, **keys):
    keys = {"node_prefix": f"ns=4;s={APPLICATION}PLC_PRG.", "timeout": 10, **keys}
    link = OpcUaLink("plc", OpcUaSettings(protocol="opcua", host="127.0.0.1", port=port, **keys), 1)
    async with running(link.maintain()):
        await link.tried.wait()
        yield link


def nodes(link, *names):
    return [Point(node=name).on("plc", link.settings) for name in names]


async def test_values_types_and_status_codes():
    async with served() as (plc, face, port), linked(port) as link:
        # The server refuses any type but its own: Float, and UInt16.
        writer = link.writer(nodes(link, "output", "heartbeat", "pv", "nothing"))
        failed = await writer.write(np.array([42.5, 70000.0, 1.0, 1.0]))
        assert sorted(failed) == [2, 3] and "BadNodeIdUnknown" in failed[3]
        await face.exchange()
        assert (plc.program.get("output")[0], plc.program.get("heartbeat")[0]) == (42.5, 65535)

        by_uri, text = f"nsu={VARIABLES};s={APPLICATION}PLC_PRG.pv", "i=2261"
        reader = link.reader(nodes(link, "pv", by_uri, text, "ns=x;s=broken"))
        await reader.read()
        assert reader.values[:2] == pytest.approx(200, abs=1)
        assert reader.problems[2] == "it is not a single number" and 3 in reader.problems

        stamp = reader.stamps[0]
        await face.exchange()
        await reader.read()
        assert reader.stamps[0] > stamp

        plc.plants[0].fault = Fault.BREAK
        await face.exchange()
        await reader.read()
        assert np.isnan(reader.values[0]) and "BadSensorFailure" in reader.problems[0]

        node = ua.NodeId(f"{APPLICATION}PLC_PRG.pv", 4)
        doubtful = ua.StatusCode(ua.StatusCodes.UncertainLastUsableValue)
        sample = ua.DataValue(ua.Variant(1.0, ua.VariantType.Float), doubtful)
        await face.server.write_attribute_value(node, sample)
        await reader.read()
        assert np.isnan(reader.values[0])


async def test_a_silent_server_is_left_and_found_again_with_no_task_left_behind():
    silent = False

    async def relay(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if not silent:
                    writer.write(data)

    async def accept(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    def client_tasks():
        return [
            it for it in asyncio.all_tasks() if it.get_coro().__qualname__.startswith("Client.")
        ]

    async with served() as (_, _, port), await asyncio.start_server(accept, "127.0.0.1") as proxy:
        async with linked(proxy.sockets[0].getsockname()[1], timeout=0.2) as link:
            reader, tasks = link.reader(nodes(link, "pv")), len(client_tasks())
            silent = True
            while not link.problem:
                await reader.read()
                assert np.isnan(reader.values[0])
            silent = False
            await eventually(lambda: link.connections == 2)
            link.timeout = 10
            await reader.read()
            assert reader.values[0] == pytest.approx(200, abs=1)
            assert len(client_tasks()) == tasks
        await eventually(lambda: not client_tasks(), 5)


@pytest.fixture
def certificates(tmp_path, require_program):
    """Made by the command that the manual gives."""
    for name in ("server", "client", "stranger"):
        subprocess.run(
            [
                *(require_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
                *("-days", "3650", "-subj", "/CN=pidnn"),
                *("-addext", f"subjectAltName=URI:urn:pidnn:{name}"),
                *("-keyout", tmp_path / f"{name}-key.pem", "-out", tmp_path / f"{name}.pem"),
            ],
            check=True,
            capture_output=True,
        )
    return tmp_path


async def test_encryption_passwords_and_a_pinned_server(certificates, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    folder, password = certificates, "correct horse"
    (folder / "password").write_text(f"{password}\r\n")
    monkeypatch.setenv("WRONG", "battery staple")
    keys = {
        "security": "Basic256Sha256",
        "certificate": folder / "client.pem",
        "private_key": folder / "client-key.pem",
        "server_certificate": folder / "server.pem",
        "username": "pidnn",
        "password": {"file": folder / "password"},
    }
    protection = Protection(folder / "server.pem", folder / "server-key.pem", "pidnn", password)
    async with served(protection) as (_, _, port):
        for security in ("Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"):
            async with linked(port, **keys | {"security": security}) as link:
                reader = link.reader(nodes(link, "pv"))
                await reader.read()
                assert reader.values[0] == pytest.approx(200, abs=1)
        async with linked(port, **keys | {"password": {"env": "WRONG"}}) as link:
            assert "BadUserAccessDenied" in link.problem and "staple" not in link.problem
        async with linked(port, **keys | {"server_certificate": folder / "stranger.pem"}) as link:
            assert link.connections == 0
        async with linked(port) as link:
            assert link.connections == 0
    assert "horse" not in caplog.text and "staple" not in caplog.text


async def test_a_slow_server_keeps_its_connection_for_as_long_as_the_time_out_says(monkeypatch):
    monkeypatch.setattr("pidnn.links.opcua.CONNECT_TIMEOUT", 0.5)
    async with served() as (_, _, port), linked(port) as link:
        read = InternalSession.read

        async def slowly(session, parameters):
            await asyncio.sleep(1.2)
            return await read(session, parameters)

        monkeypatch.setattr(InternalSession, "read", slowly)
        reader = link.reader(nodes(link, "pv"))
        for _ in range(3):
            await reader.read()
            assert not reader.problems
        assert link.connections == 1


@pytest.mark.parametrize("manner", ["fault", "each node", "fewer answers", "silence"])
async def test_requests_are_halved_for_a_server_that_hides_its_limit(manner, monkeypatch):
    refused, too_many = [], ua.StatusCode(ua.StatusCodes.BadTooManyOperations)

    def limited(service, field, refusal):
        async def serve(session, parameters):
            items = getattr(parameters, field)
            if len(items) <= 100:
                return await service(session, parameters)
            refused.append(len(items))
            if manner == "fault":
                raise ua.uaerrors.BadTooManyOperations
            if manner == "silence":
                await asyncio.sleep(0.4)
            return [refusal] * (len(items) if manner == "each node" else 100)

        return serve

    read = limited(InternalSession.read, "NodesToRead", ua.DataValue(StatusCode=too_many))
    write = limited(InternalSession.write, "NodesToWrite", too_many)
    async with served() as (_, _, port), linked(port) as link:
        monkeypatch.setattr(InternalSession, "read", read)
        monkeypatch.setattr(InternalSession, "write", write)
        points = nodes(link, *["output"] * 150)
        reader = link.reader(points)
        if manner == "silence":
            link.timeout = 0.2
            await reader.read()
            link.timeout = 10
        await reader.read()
        assert not reader.problems
        link.drop("its cable was pulled")
        await eventually(lambda: link.connections == 2)
        assert await link.writer(points).write(np.full(150, 42.0)) == {}
        assert refused == [150]


async def test_an_idle_session_is_kept_alive_and_requests_keep_their_pause(monkeypatch):
    monkeypatch.setattr("pidnn.links.opcua.KEEP_ALIVE", 0.1)
    read, times = InternalSession.read, []

    async def noted(session, parameters):
        times.append(time.monotonic())
        return await read(session, parameters)

    async with served() as (_, _, port), linked(port, pause=0.03) as link:
        monkeypatch.setattr(InternalSession, "read", noted)
        await eventually(lambda: len(times) >= 2)
        await asyncio.gather(*(link.reader(nodes(link, "pv")).read() for _ in range(3)))
        assert len(times) >= 5 and np.diff(times).min() >= 0.03
