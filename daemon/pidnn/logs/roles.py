"""Which signal of which loop a column or a tag is, by its name."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from pidnn.errors import UsageError

ROLES = {
    "setpoint": "setpoint, set point, sp, sv, spt, wsp, set, sollwert, soll, reference, ref, "
    "referencia, consigne, consigna, target, уставка, задание, 设定值",
    "pv": "pv, process value, process variable, measurement, measured, meas, actual, istwert, "
    "ist, mesure, измерение, 测量值",
    "output": "output, controller output, control output, out, op, co, cv, mv, lmn, stellwert, "
    "stellgrad, sortie, salida, выход, 输出",
    "mode": "mode, auto, automatic, aut, manual, man, режим",
}
_WORDS = {word: role for role, words in ROLES.items() for word in words.split(", ")}
_ANY = "|".join(word.replace(" ", "[ _-]?") for word in sorted(_WORDS, key=len, reverse=True))
_ENDING = re.compile(
    rf"(.*?[)\]>]?)[\W_]*(?:(?<![^\W\d_])|(?-i:(?<=[a-z])(?=[A-Z])))({_ANY})", re.I
)
_BEGINNING = re.compile(rf"({_ANY})(?:[\W_]+|(?=\d))(.+)", re.I)
_UNIT = re.compile(r"(\s*(\([^()]*\)|\[[^][]*\]))+$|, \S{1,8}$")
_ATTRIBUTE = re.compile(r"(?i)(?<=\w)[./](value|f_cv|cv)$")  # as historians add to a tag


def role_of(name: str) -> tuple[str, str] | None:
    """("FIC101", "pv") for FIC101.PV or PV_FIC101. The loop is "" for a plain "pv"."""
    name = _UNIT.sub("", unicodedata.normalize("NFKC", name).strip()).strip()
    for text in (_ATTRIBUTE.sub("", name), name):
        if found := _ENDING.fullmatch(text):
            return found[1], _role(found[2])
    found = _BEGINNING.fullmatch(name)
    return (found[2], _role(found[1])) if found else None


def is_mode(name: str) -> bool:
    return (role_of(name) or ("", ""))[1] == "mode"


def loops_among(names: Sequence[str], named: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """For each loop that has a pv and an output, its columns by role. `named` overrules."""
    found: dict[str, dict[str, list[str]]] = {}
    spelled: dict[str, str] = {}
    for name in names:
        if known := role_of(name):
            loop = spelled.setdefault(known[0].casefold(), known[0])
            found.setdefault(loop, {}).setdefault(known[1], []).append(name)
    if named:
        own = (role_of(named.get("pv", "")) or ("", ""))[0].casefold()
        roles = found.get(spelled.get(own, ""), {}) | {role: [it] for role, it in named.items()}
        free = {
            role: [it for it in each if it not in named.values()] for role, each in roles.items()
        }
        found = {"": {role: roles[role] if role in named else free[role] for role in roles}}
    loops = {}
    for loop, roles in found.items():
        # Beside an OP, a CV is the controlled variable and an MV is the measured value.
        spare = [it for it in roles.get("output", []) if re.search(r"(?i)(cv|mv)\W*$", it)]
        if len(roles.get("output", [])) == 2 and len(spare) == 1:
            roles = {"pv": spare} | roles | {"output": [*{*roles["output"]} - {*spare}]}
        if roles.get("pv") and roles.get("output"):
            for role in ("pv", "output", "setpoint"):
                if len(roles.get(role, ())) > 1:
                    either = " or ".join(map(repr, roles[role]))
                    raise UsageError(f"the {role} could be {either}; name it with --{role}")
            loops[loop] = {role: each[0] for role, each in roles.items() if each}
    return loops


def without_output(names: Sequence[str]) -> list[str]:
    """Loops that have a setpoint and a pv, but no name that is known for an output."""
    found = dict.fromkeys(filter(None, map(role_of, names)))
    roles = {(loop.casefold(), role) for loop, role in found}
    return [
        loop
        for loop, role in found
        if role == "pv"
        and (loop.casefold(), "setpoint") in roles
        and (loop.casefold(), "output") not in roles
    ]


def _role(word: str) -> str:
    plain = re.sub(r"[ _-]", "", word.lower())
    return next(role for known, role in _WORDS.items() if known.replace(" ", "") == plain)
