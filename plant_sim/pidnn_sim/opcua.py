"""The plain simulated PLC behind an OPC UA server, with node ids as CODESYS 3.5 makes them."""

import hmac
import logging
from datetime import UTC, datetime
from typing import Any

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.user_managers import UserManager

from pidnn_sim.device import UPSET, Protection, SimulatedPlc
from pidnn_sim.plants import Fault
from pidnn_sim.program import WORDS, PlainProgram

logging.getLogger("asyncua").setLevel(logging.CRITICAL)

NAMESPACES = ("urn:pidnn:simulated-plc:di", "urn:pidnn:simulated-plc:plcopen")
VARIABLES = "CODESYSSPV3/3S/IecVarAccess"
APPLICATION = "|var|PLC210 OPC-UA.Application."
READ_ONLY = ("pv", "load", "status")


class _OneUser(UserManager):
    def __init__(self, protection: Protection | None) -> None:
        self._protection = protection

    def get_user(
        self,
        iserver: Any,
        username: str | None = None,
        password: str | None = None,
        certificate: Any = None,
    ) -> User | None:
        wanted = self._protection
        if wanted is not None and wanted.username is not None:
            known = hmac.compare_digest((password or "").encode(), wanted.password.encode())
            if username != wanted.username or not known:
                return None
        return User(role=UserRole.User)


class OpcUaFace:
    """Copies between the PLC's memory and the nodes after each scan."""

    FOLDER = "PLC_PRG"

    def __init__(self, plc: SimulatedPlc, protection: Protection | None):
        self._plc, self._protection = plc, protection
        self.server = Server(user_manager=_OneUser(protection))
        self._nodes: dict[tuple[str, int], ua.NodeId] = {}
        self._shown: dict[tuple[str, int], Any] = {}

    @property
    def _program(self) -> PlainProgram:
        assert isinstance(self._plc.program, PlainProgram)
        return self._plc.program

    @property
    def _names(self) -> list[str]:
        return [*self._program.addresses, *(f"upset_{name}" for name in UPSET.names or ())]

    async def start(self, host: str, port: int) -> int:
        """Returns the port that it listens on."""
        server, protection = self.server, self._protection
        await server.init()
        server.set_endpoint(f"opc.tcp://{host}:{port}/")
        server.set_server_name("pidnn simulated PLC")
        policies = ua.SecurityPolicyType
        if protection is None:
            server.set_security_policy([policies.NoSecurity])
        else:
            await server.load_certificate(protection.certificate)
            await server.load_private_key(protection.private_key)
            server.set_security_policy(
                [
                    policies.Basic256Sha256_SignAndEncrypt,
                    policies.Aes128Sha256RsaOaep_SignAndEncrypt,
                    policies.Aes256Sha256RsaPss_SignAndEncrypt,
                ]
            )
        for uri in (*NAMESPACES, VARIABLES):
            index = await server.register_namespace(uri)
        self._folder = await server.nodes.objects.add_folder(index, self.FOLDER)
        await self._add_nodes()
        await self.exchange()
        await server.start()
        assert server.bserver is not None
        return int(server.bserver.port)

    async def _add_nodes(self) -> None:
        count = len(self._plc.plants)
        for name in self._names:
            for plant in range(count):
                label = f"{name}[{plant}]" if count > 1 else name
                await self._add((name, plant), label, self._variant(name, 0), name not in READ_ONLY)

    async def _add(
        self, key: tuple[str, int], label: str, value: ua.Variant, writable: bool
    ) -> None:
        name, index = f"{APPLICATION}{self.FOLDER}.{label}", self._folder.nodeid.NamespaceIndex
        self._nodes[key] = ua.NodeId(ua.String(name), index)
        node = await self._folder.add_variable(self._nodes[key], label, value)
        await node.set_writable(writable)

    @staticmethod
    def _variant(name: str, value: float) -> ua.Variant:
        if name in (*WORDS, "upset_fault", "upset_reboot"):
            return ua.Variant(int(value), ua.VariantType.UInt16)
        return ua.Variant(float(value), ua.VariantType.Float)

    async def exchange(self) -> None:
        for name in self._names:
            upset = name.removeprefix("upset_")
            values = self._program.get(name) if upset == name else self._plc.upsets[upset]
            for plant in range(len(values)):
                node = self._nodes[name, plant]
                held = self.server.read_attribute_value(node).Value
                if (name, plant) in self._shown and held is not self._shown[name, plant]:
                    values[plant] = (
                        held.Value if held and isinstance(held.Value, int | float) else 0
                    )
                await self._show(name, plant, float(values[plant]))
            if upset == name:
                self._program.set(name, values)

    async def _show(self, name: str, plant: int, value: float) -> None:
        node, fault = self._nodes[name, plant], self._plc.plants[plant].fault
        if name == "pv" and fault == Fault.FROZEN:
            return
        broken = name == "pv" and fault == Fault.BREAK
        status = ua.StatusCode(ua.UInt32(ua.StatusCodes.BadSensorFailure if broken else 0))
        stamp: Any = datetime.now(UTC)
        sample = ua.DataValue(self._variant(name, value), status, SourceTimestamp=stamp)
        await self.server.write_attribute_value(node, sample)
        self._shown[name, plant] = self.server.read_attribute_value(node).Value
