"""Runs compiled Structured Text, and lets Python read and write its variables."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pidnn_plc.runner import runtime
from pidnn_plc.runner.compiler import Compiled
from pidnn_plc.runner.datatypes import REAL, TIME, Array, Scalar, Type, Unit, fresh, held, overwrite
from pidnn_plc.runner.errors import ScanError
from pidnn_plc.runner.runtime import Operations


class Data:
    """The variables of a structure or an instance, as `data["name"]` in any letter case.

    Arrays are read as numpy copies, counted from 0. One that is written may be smaller than the
    declaration, and fills its first rows and columns. A structure is written from a mapping.
    """

    def __init__(self, unit: Unit, memory: dict[str, Any]) -> None:
        self.unit = unit
        self.memory = memory

    def __getitem__(self, name: str) -> Any:
        return _read(self.unit.variables[name.upper()].type, self.memory[name.upper()])

    def __setitem__(self, name: str, value: Any) -> None:
        key = name.upper()
        variable = self.unit.variables[key]
        type_ = variable.type
        if isinstance(type_, Scalar):
            self.memory[key] = held(type_, value)
        elif isinstance(type_, Array):
            assert isinstance(type_.element, Scalar)
            for index, element in np.ndenumerate(value):
                self.memory[key][np.ravel_multi_index(index, type_.shape)] = held(
                    type_.element, element
                )
        elif not isinstance(value, Data):
            self[name].update(value)
        elif value.unit is not type_:
            raise TypeError(f"{name} is a {type_.name}, not a {value.unit.name}")
        elif variable.section == "VAR_IN_OUT":
            self.memory[key] = value.memory
        else:
            overwrite(self.memory[key], value.memory)

    def update(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self[name] = value


class Instance(Data):
    """A program or a function block. Calling it sets the given inputs and runs one scan."""

    def __init__(self, machine: "Machine", unit: Unit) -> None:
        super().__init__(unit, fresh(unit))
        self._machine = machine

    def __call__(self, **inputs: Any) -> Operations:
        self.update(inputs)
        self._machine.execute(self.unit, self.memory)
        return self._machine.operations

    def reboot(self) -> None:
        """A power cycle: all but the RETAIN variables go back to their initial values."""
        for name, variable in self.unit.variables.items():
            if not variable.retained:
                self.memory[name] = fresh(variable.type, variable.initial)


class Machine:
    """One PLC: its global variables, its millisecond clock, and the cost of the last scan."""

    def __init__(self, compiled: Compiled, makes_nan: bool = False) -> None:
        """With `makes_nan` an operation with no answer gives NaN, and is no error."""
        self._compiled, self._makes_nan = compiled, makes_nan
        everything = Unit("the global variables", "STRUCT", compiled.global_variables)
        self.globals = Data(everything, fresh(everything))
        self.operations = Operations()
        self._namespace = runtime.namespace() | compiled.constants
        self._namespace["g"] = self.globals.memory
        for code in compiled.code:
            exec(code, self._namespace)

    def advance(self, milliseconds: int) -> None:
        now = self.globals["stand_in_clock"] + milliseconds
        self.globals["stand_in_clock"] = now & TIME.high

    def instance(self, name: str) -> Instance:
        return Instance(self, self._compiled.units[name.upper()])

    def structure(self, name: str, **values: Any) -> Data:
        unit = self._compiled.units[name.upper()]
        data = Data(unit, fresh(unit))
        data.update(values)
        return data

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function."""
        function = self._compiled.units[name.upper()]
        frame, inputs = Data(function, fresh(function)), function.section("VAR_INPUT")
        frame.update(dict(zip(inputs, arguments, strict=True)))
        result = self.execute(function, *(frame.memory[key] for key in inputs))
        return _read(function.variables[name.upper()].type, result)

    def execute(self, unit: Unit, *arguments: Any) -> Any:
        body: Callable[..., Any] = self._namespace[unit.name.upper()]
        self._namespace["meter"] = self.operations = Operations()
        try:
            with np.errstate(
                all="raise", under="ignore", invalid="ignore" if self._makes_nan else "raise"
            ):
                return body(*arguments)
        except (ScanError, ArithmeticError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next(
                each for each in reversed(frames) if each.filename in self._compiled.origins
            )
            file, lines = self._compiled.origins[frame.filename]
            raise ScanError(f"{file}:{lines[(frame.lineno or 1) - 1]}: {error}") from None


def _read(type_: Type, value: Any) -> Any:
    if isinstance(type_, Unit):
        return Data(type_, value)
    if isinstance(type_, Array):
        return np.array([_read(type_.element, each) for each in value]).reshape(type_.shape)
    return float(value) if type_ is REAL else held(type_, value)
