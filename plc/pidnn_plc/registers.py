"""The bridge's register map. The ST declarations, the codec and the printed table come from it.

A slot is a status block that the PLC writes, then a command block that the daemon writes. Each
4-byte value starts at an even register, where an OWEN Modbus slave would put it anyway.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Annotated, Generic, NamedTuple, TypeAlias, TypeVar, get_type_hints

MARKER = 1234.5677490234375  # 16#449A522B: exact as a REAL, and its four bytes all differ
VERSION = 2
MAX_SLOTS = 32
GLOBAL_LIST = "PidnnRegisters"  # that holds the variables under CODESYS 3.5


class State(IntEnum):
    """Who sets the output."""

    LOCAL_PID = 1
    HOLD = 2
    SAFE = 3
    DAEMON_GAINS = 4
    DAEMON_OUTPUT = 5
    MANUAL = 6
    INTERLOCK = 7
    TRIPPED = 8
    BAD_SETTINGS = 9
    SELF_TEST = 10  # it runs in place of the bridge


class Flag(IntFlag):
    BAD_PV = 1
    INTRUDER = 2
    MALFORMED = 4
    GAINS_REFUSED = 8
    OWN_SETPOINT = 16
    OUTPUT_LOWERS_PV = 32
    NOT_RUNNING = 64  # the plant; older blocks never set it


class Request(IntEnum):
    RELEASE = 0
    GAINS = 1
    AUTO = 2
    MANUAL = 3
    LATCHED = 4  # held like manual, but nobody is watching, so the PLC may still trip


class Fallback(IntEnum):
    PID = 0
    HOLD = 1
    SAFE = 2


class Authority(IntEnum):
    OBSERVE = 0
    TUNE = 1
    CONTROL = 2


@dataclass(frozen=True)
class Kind:
    module: str  # its name in PLC Configuration
    channel_type: str  # of the variable that the module declares
    st_type: str  # in the blocks, which need arithmetic
    code: str  # for the struct module
    width: int  # registers


Real: TypeAlias = Annotated[float, Kind("Float", "REAL", "REAL", "f", 2)]
Long: TypeAlias = Annotated[int, Kind("4 byte", "DWORD", "UDINT", "I", 2)]
Short: TypeAlias = Annotated[int, Kind("2 byte", "WORD", "UINT", "H", 1)]


class Status(NamedTuple):
    marker: Annotated[Real, f"always {MARKER:.3f}, which shows the word order"]
    clock: Annotated[Long, "ms; the daemon returns it as its heartbeat"]
    pv: Annotated[Real, "the measurement"]
    setpoint: Annotated[Real, "the setpoint in use"]
    output: Annotated[Real, "the output that the plant has"]
    kp: Annotated[Real, "the local PID's gain"]
    ti: Annotated[Real, "its integral time in s; 0 for none"]
    td: Annotated[Real, "its derivative time in s"]
    owner: Annotated[Long, "the writer in command; 0 for none"]
    accepted: Annotated[Long, "the last heartbeat taken; with no owner, an output limit"]
    timeout_ms: Annotated[Long, "of the watchdog"]
    state: Annotated[Short, "who sets the output"]
    flags: Annotated[Short, "faults and refusals"]
    authority: Annotated[Short, "the daemon may: 0 observe, 1 send gains, 2 set the output"]
    version: Annotated[Short, f"of this map: {VERSION}. It is last, so a missed row shows"]


class Command(NamedTuple):
    writer: Annotated[Long, "a random number that names the daemon"]
    request: Annotated[Long, "0 release, 1 gains, 2 output in auto, 3 in manual, 4 latched"]
    output: Annotated[Real, "the output wanted"]
    mirror: Annotated[Real, "minus that output, so that a torn or foreign write shows"]
    setpoint: Annotated[Real, "the daemon's setpoint, which the fallback keeps"]
    kp: Annotated[Real, "gain for the local PID; 0 for the commissioned gains"]
    ti: Annotated[Real, "its integral time in s; 0 for none"]
    td: Annotated[Real, "its derivative time in s"]
    heartbeat: Annotated[Long, "the clock as it was read in this control tick"]


def shown_limit(status: Status) -> tuple[bool, float]:
    """Whether it is the high one, and the limit. With no owner, the scans show them in turn."""
    return bool(status.accepted % 2), (status.accepted // 2 - 10**9) / 1000


CONSTANTS = {"marker": MARKER, "version": VERSION}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    meaning: str
    offset: int  # from the slot's first register


Values = TypeVar("Values", Status, Command)


class Block(Generic[Values]):
    """Registers that are read or written in one request."""

    def __init__(self, values: type[Values], offset: int, prefix: str, writer: str) -> None:
        self.values: type[Values] = values
        self.offset, self.prefix, self.writer = offset, prefix, writer
        self.fields: list[Field] = []
        for name, hint in get_type_hints(values, include_extras=True).items():
            kind, meaning = hint.__metadata__
            self.fields.append(Field(name, kind, meaning, offset))
            offset += kind.width
        self.size = offset - self.offset
        codes = "".join(field.kind.code for field in self.fields)
        # The low word first is little-endian throughout, and the high word first big-endian.
        self._formats = {
            low_first: (struct.Struct(order + codes), struct.Struct(f"{order}{self.size}H"))
            for low_first, order in ((True, "<"), (False, ">"))
        }

    def encode(self, values: Values, low_first: bool = True) -> list[int]:
        fields, words = self._formats[low_first]
        return list(words.unpack(fields.pack(*values)))

    def decode(self, registers: Sequence[int], low_first: bool = True) -> Values:
        fields, words = self._formats[low_first]
        return self.values(*fields.unpack(words.pack(*registers)))

    def address(self, slot: int, first_register: int = 0) -> int:
        return first_register + slot * SLOT_SIZE + self.offset

    def variable(self, slot: int, field: Field) -> str:
        """Its name in PLC Configuration."""
        return f"pidnn{slot}_{self.prefix}{field.name}"


STATUS = Block(Status, 0, "", "PLC")
COMMAND = Block(Command, STATUS.size, "cmd_", "daemon")
SLOT_SIZE = STATUS.size + COMMAND.size


class Row(NamedTuple):
    register: int
    module: str
    variable: str
    writer: str
    meaning: str


def table(slots: int, first_register: int = 0) -> Iterator[Row]:
    """Every variable, in the order in which to enter it in PLC Configuration."""
    for slot in range(slots):
        for block in (STATUS, COMMAND):
            for field in block.fields:
                register = first_register + slot * SLOT_SIZE + field.offset
                name = block.variable(slot, field)
                yield Row(register, field.kind.module, name, block.writer, field.meaning)
