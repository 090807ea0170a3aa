"""Which signal of which loop a column or a tag is, by its name."""

import re
import unicodedata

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
_ENDING = re.compile(rf"(.*?)[\W_]*(?:(?<![^\W\d_])|(?-i:(?<=[a-z])(?=[A-Z])))({_ANY})", re.I)
_BEGINNING = re.compile(rf"({_ANY})(?:[\W_]+|(?=\d))(.+)", re.I)
_ATTRIBUTE = re.compile(r"(?i)(?<=\w)[./](value|f_cv|cv)$")  # as historians add to a tag


def role_of(name: str) -> tuple[str, str] | None:
    """("FIC101", "pv") for FIC101.PV or PV_FIC101. The loop is "" for a plain "pv"."""
    name = re.sub(r"[(\[].*[)\]]|, \S{1,8}$", "", unicodedata.normalize("NFKC", name)).strip()
    for text in (_ATTRIBUTE.sub("", name), name):
        if found := _ENDING.fullmatch(text):
            return found[1], _role(found[2])
    found = _BEGINNING.fullmatch(name)
    return (found[2], _role(found[1])) if found else None


def _role(word: str) -> str:
    plain = re.sub(r"[ _-]", "", word.lower())
    return next(role for known, role in _WORDS.items() if known.replace(" ", "") == plain)
