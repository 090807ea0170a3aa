"""The information model: one tree of parts that every loop shares, from the parameter table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from asyncua import ua

from pidnn.gateway.live import Live
from pidnn.gateway.opcua.events import at_rest, condition_name, condition_notice
from pidnn.gateway.opcua.ids import (
    COMMAND_EVENT,
    DAEMON,
    INDEX,
    LEARNER_EVENT,
    LOOP_TYPE,
    ours,
    standard,
    variant,
)
from pidnn.gateway.opcua.units import engineering_units
from pidnn.gateway.opcua.values import DATA_TYPES
from pidnn.interface.messages import LoopInfo
from pidnn.interface.parameters import ACTIONS, ALARMS, PARAMETERS, Action, AlarmKind, Parameter

Getter: TypeAlias = Callable[[Live, LoopInfo | None], ua.Variant]  # None: not a loop's node

OF_THE_DAEMON = [kind for kind in ALARMS if kind >= AlarmKind.DISK]
CONDITION_VARIABLES = ("Quality", "LastSeverity", "Comment")


@dataclass(frozen=True, eq=False)
class Part:
    """A node's id is its parent's, a dot and its name."""

    name: str
    node_class: ua.NodeClass
    definition: ua.NodeId | None = None  # its type, or a type's supertype
    reference: str = "HasComponent"  # from its parent
    description: str = ""
    namespace: int = INDEX  # of its name
    children: tuple["Part", ...] = ()
    data_type: ua.NodeId = field(default_factory=ua.NodeId)
    array: bool = False
    value: Getter | None = None
    live: bool = False  # its value is the control process's
    parameter: Parameter | None = None
    action: Action | None = None
    alarm: AlarmKind | None = None

    def walk(self, path: str = "") -> Iterator[tuple[str, "Part"]]:
        yield path, self
        for child in self.children:
            yield from child.walk(f"{path}.{child.name}")


def _property(
    name: str, data_type: str, value: Getter | None = None, namespace: int = 0, array: bool = False
) -> Part:
    return Part(
        name,
        ua.NodeClass.Variable,
        standard("PropertyType"),
        "HasProperty",
        namespace=namespace,
        data_type=standard(data_type),
        array=array,
        value=value,
    )


def _of_loop(read: Callable[[LoopInfo], object], kind: str) -> Getter:
    return lambda live, loop: variant(read(loop), kind) if loop else ua.Variant()


def _signals(live: Live, loop: LoopInfo | None) -> ua.Variant:
    return variant(live.signals.get(loop.name, ""), "String") if loop else ua.Variant()


def _diagnosis(field: str, kind: str, unknown: object) -> Part:
    def read(live: Live, loop: LoopInfo | None) -> ua.Variant:
        found = live.diagnoses.get(loop.name) if loop else None
        return variant(getattr(found, field) if found else unknown, kind) if loop else ua.Variant()

    name = "Diagnosis" + ("" if field == "cause" else field.capitalize())
    return replace(_property(name, kind, read, INDEX), live=True)


def _unit(parameter: Parameter, loop: LoopInfo) -> ua.EUInformation:
    return engineering_units(
        parameter.unit.format(**{k: it or "1" for k, it in loop.units.items()})
    )


def _variable(parameter: Parameter) -> Part:
    kind, children = "BaseDataVariableType", []
    if parameter.unit:
        kind, unit = "AnalogUnitType", _of_loop(lambda it: _unit(parameter, it), "ExtensionObject")
        children.append(_property("EngineeringUnits", "EUInformation", unit))
    if key := parameter.range:
        limits = _of_loop(lambda it: ua.Range(*map(float, it.ranges[key])), "ExtensionObject")
        kind = "AnalogItemType"
        children.append(_property("EURange", "Range", limits))
    if parameter.choices:
        words = variant([ua.LocalizedText(it) for it in parameter.choices], "LocalizedText")
        kind = "MultiStateDiscreteType"
        children.append(_property("EnumStrings", "LocalizedText", lambda *_: words, array=True))
    return Part(
        parameter.node,
        ua.NodeClass.Variable,
        standard(kind),
        description=parameter.description,
        children=tuple(children),
        data_type=standard(DATA_TYPES[parameter.kind]),
        parameter=parameter,
    )


def _method(action: Action, arguments: dict[str, str], hint: str, namespace: int = INDEX) -> Part:
    listed = [
        ua.Argument(name, standard(kind), -1, [], ua.LocalizedText(hint))
        for name, kind in arguments.items()
    ]
    inputs = _property(
        "InputArguments", "Argument", lambda *_: variant(listed, "ExtensionObject"), array=True
    )
    return Part(
        action.node,
        ua.NodeClass.Method,
        description=action.description,
        namespace=namespace,
        children=(inputs,) if listed else (),
        action=action,
    )


def _action(action: Action) -> Part:
    if action.name == "acknowledge":
        return _method(action, {"alarm": "String"}, "Empty for all")
    return _method(action, dict.fromkeys(action.arguments, "Double"), "NaN for the default")


def _condition(kind: AlarmKind) -> Part:
    def reader(path: str) -> Getter:
        def read(live: Live, loop: LoopInfo | None) -> ua.Variant:
            name = loop.name if loop else None
            alarm = live.alarms.get(name, {}).get(kind) or at_rest(name, kind)
            return condition_notice(alarm).fields[path]

        return read

    def state(path: str, data_type: str) -> Part:
        return replace(_property(path.rpartition("/")[2], data_type, reader(path)), live=True)

    arguments = {"EventId": "ByteString", "Comment": "LocalizedText"}
    children = [_method(ACTIONS["acknowledge"], arguments, "", namespace=0)]
    for name, example in condition_notice(at_rest(None, kind)).fields.items():
        data_type = example.VariantType.name
        if name.endswith("State") or name in CONDITION_VARIABLES:
            two_state = name.endswith("State")
            part = Part(
                name,
                ua.NodeClass.Variable,
                standard("TwoStateVariableType" if two_state else "ConditionVariableType"),
                namespace=0,
                children=(state(f"{name}/Id", "Boolean"),) if two_state else (),
                data_type=standard(data_type),
                value=reader(name),
                live=True,
            )
            children.append(part)
        elif name != "NodeId" and "/" not in name:
            children.append(state(name, data_type))
    return Part(
        condition_name(kind),
        ua.NodeClass.Object,
        standard("AlarmConditionType"),
        description=ALARMS[kind][1],
        children=tuple(children),
        alarm=kind,
    )


def _type(name: str, supertype: str, description: str, children: tuple[Part, ...]) -> Part:
    kind, parent = ua.NodeClass.ObjectType, standard(supertype)
    return Part(name.partition(":")[2], kind, parent, "HasSubtype", description, INDEX, children)


def _event_type(name: str, description: str, **fields: str) -> Part:
    children = tuple(_property(it, kind, namespace=INDEX) for it, kind in fields.items())
    return _type(name, "BaseEventType", description, children)


_LOOP_PARTS = (
    *map(_variable, PARAMETERS.values()),
    _property("Period", "Double", _of_loop(lambda it: float(it.period), "Double"), INDEX),
    _property("Authority", "String", _of_loop(lambda it: it.authority, "String"), INDEX),
    _property("Link", "String", _of_loop(lambda it: it.link, "String"), INDEX),
    _property("Group", "String", _of_loop(lambda it: it.group or "", "String"), INDEX),
    _property("Signals", "String", _signals, INDEX),
    _diagnosis("cause", "String", "unknown"),
    _diagnosis("confidence", "Double", 0.0),
    _diagnosis("evidence", "String", ""),
    _diagnosis("action", "String", ""),
    *map(_action, ACTIONS.values()),
)
LOOP = Part(
    "",
    ua.NodeClass.Object,
    ours(LOOP_TYPE),
    "Organizes",
    children=(*_LOOP_PARTS, *(_condition(kind) for kind in ALARMS if kind not in OF_THE_DAEMON)),
)
# The trees that are there whatever the loops, by the id of their root.
FIXED = {
    LOOP_TYPE: _type(LOOP_TYPE, "BaseObjectType", "A PID loop that learns its gains", _LOOP_PARTS),
    LEARNER_EVENT: _event_type(LEARNER_EVENT, "A decision of the learner", Decision="String"),
    COMMAND_EVENT: _event_type(
        COMMAND_EVENT,
        "A line of the audit trail",
        **dict.fromkeys(("Command", "Author", "OldValue", "NewValue"), "String"),
        Accepted="Boolean",
    ),
    DAEMON: Part(
        "Daemon",
        ua.NodeClass.Object,
        standard("BaseObjectType"),
        "Organizes",
        "The alarms that belong to no loop",
        children=(_action(ACTIONS["acknowledge"]), *map(_condition, OF_THE_DAEMON)),
    ),
}
