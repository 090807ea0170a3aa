"""The Structured Text: the files in st/, and the units that come from the register map."""

from collections.abc import Callable
from importlib import resources
from typing import Any

from pidnn_plc.registers import COMMAND, CONSTANTS, GLOBAL_LIST, STATUS, Block, Field

REGISTERS_FILE = f"{GLOBAL_LIST}.st"


def sources(slots: int = 1) -> dict[str, str]:
    """The text of every unit, by file name."""
    folder = resources.files(__package__).joinpath("st")
    written = {file.name: file.read_text("ascii") for file in folder.iterdir()}
    return dict(sorted(written.items())) | {
        "PidnnStatus.st": _structure("PidnnStatus", STATUS, "What the PLC tells the daemon"),
        "PidnnCommand.st": _structure("PidnnCommand", COMMAND, "What the daemon asks of the PLC"),
        "PidnnReceive.st": _receive(slots),
        "PidnnPublish.st": _publish(slots),
        REGISTERS_FILE: _registers(slots),
    }


def _structure(name: str, block: Block[Any], purpose: str) -> str:
    members = "".join(
        f"    {f'{field.name} : {field.kind.st_type};':<24}(* {field.meaning} *)\n"
        for field in block.fields
        if field.name not in CONSTANTS
    )
    return f"(* {purpose}. *)\nTYPE {name} :\nSTRUCT\n{members}END_STRUCT;\nEND_TYPE\n"


def _declarations(slots: int, *blocks: Block[Any]) -> str:
    return "".join(
        f"    {block.variable(slot, field)} : {field.kind.channel_type};\n"
        for slot in range(slots)
        for block in blocks
        for field in block.fields
    )


def _registers(slots: int) -> str:
    return (
        "(* The Modbus variables. On an OWEN PLC1xx, PLC Configuration declares them instead. *)\n"
        f"VAR_GLOBAL\n{_declarations(slots, STATUS, COMMAND)}END_VAR\n"
    )


def _converted(expression: str, source: str, target: str) -> str:
    return expression if source == target else f"{source}_TO_{target}({expression})"


def _copier(slots: int, block: Block[Any], copy: Callable[[str, Field], str]) -> str:
    """The rest of a block that copies each field of the chosen slot."""
    cases = "".join(
        f"    {slot}:\n"
        + "".join(
            f"        {copy(block.variable(slot, field), field)};\n" for field in block.fields
        )
        for slot in range(slots)
    )
    return (
        f"VAR_EXTERNAL\n{_declarations(slots, block)}END_VAR\n"
        f"CASE slot OF\n{cases}END_CASE;\nEND_FUNCTION_BLOCK\n"
    )


def _receive(slots: int) -> str:
    def copy(variable: str, field: Field) -> str:
        value = _converted(variable, field.kind.channel_type, field.kind.st_type)
        return f"command.{field.name} := {value}"

    return (
        "(* Takes a slot's command from the Modbus variables. Written by pidnn plc export. *)\n"
        "FUNCTION_BLOCK PidnnReceive\n"
        "VAR_INPUT\n    slot : INT;\nEND_VAR\n"
        "VAR_OUTPUT\n    command : PidnnCommand;\nEND_VAR\n"
    ) + _copier(slots, COMMAND, copy)


def _publish(slots: int) -> str:
    def copy(variable: str, field: Field) -> str:
        value = _converted(f"status.{field.name}", field.kind.st_type, field.kind.channel_type)
        return f"{variable} := {CONSTANTS.get(field.name, value)}"

    return (
        "(* Puts a slot's status in the Modbus variables. Written by pidnn plc export. *)\n"
        "FUNCTION_BLOCK PidnnPublish\n"
        "VAR_INPUT\n    slot : INT;\n    status : PidnnStatus;\nEND_VAR\n"
    ) + _copier(slots, STATUS, copy)
