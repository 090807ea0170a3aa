"""The bridge's global list behind an OPC UA server, as CODESYS 3.5 publishes it."""

from typing import Any

from asyncua import ua

from pidnn_plc.registers import COMMAND, GLOBAL_LIST, STATUS, Command, Field
from pidnn_sim.opcua import OpcUaFace

TYPES = {"f": ua.VariantType.Float, "I": ua.VariantType.UInt32, "H": ua.VariantType.UInt16}


class BridgeFace(OpcUaFace):
    """The registers stay the PLC's memory, and the nodes are copied to and from them."""

    FOLDER = GLOBAL_LIST

    async def _add_nodes(self) -> None:
        for slot in range(len(self._plc.plants)):
            for block in (STATUS, COMMAND):
                for field in block.fields:
                    name = block.variable(slot, field)
                    await self._add((name, 0), name, _variant(field, 0), block is COMMAND)

    async def exchange(self) -> None:
        memory, server = self._plc.program.memory, self.server
        for slot in range(len(self._plc.plants)):
            start, middle = STATUS.address(slot), COMMAND.address(slot)
            nodes = (self._nodes[COMMAND.variable(slot, it), 0] for it in COMMAND.fields)
            held: list[Any] = [server.read_attribute_value(it).Value for it in nodes]
            command = Command(*(it.Value for it in held))
            memory[middle : middle + COMMAND.size] = COMMAND.encode(command)
            status = STATUS.decode(memory[start:middle].tolist())
            for field, value in zip(STATUS.fields, status, strict=True):
                node = self._nodes[STATUS.variable(slot, field), 0]
                await server.write_attribute_value(node, ua.DataValue(_variant(field, value)))


def _variant(field: Field, value: float) -> ua.Variant:
    return ua.Variant(
        float(value) if field.kind.code == "f" else int(value), TYPES[field.kind.code]
    )
