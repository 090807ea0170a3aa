"""A learned loop as Structured Text: a block that loads its tuning, and a program that runs it."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

UNLIMITED = 1e15  # stands for infinity, with room to multiply it in a REAL
MAX_STEM = 20  # leaves room for "PidnnLoad" in a name of 32 characters


def stem(loop_name: str) -> str:
    """The part of an ST name that stands for a loop: 'zone-2 oven' gives 'Zone2Oven'."""
    whole = "".join(word.capitalize() for word in re.findall(r"[A-Za-z0-9]+", loop_name))
    if loop_name.isascii() and 0 < len(whole) <= MAX_STEM:
        return whole
    # What was left out may be all that tells two loops apart.
    return f"{(whole or 'Loop')[: MAX_STEM - 4]}{zlib.crc32(ascii(loop_name).encode()) % 10_000:04}"


def literal(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | np.integer):
        return str(value)
    if np.isnan(value):
        raise ValueError("NaN has no literal")
    # The smallest REALs are not portable, and no weight that small matters.
    number = np.float32(np.clip(value, -UNLIMITED, UNLIMITED) if abs(value) > 1e-30 else 0.0)
    if number == 0 or 1e-4 <= abs(number) < 1e7:
        return np.format_float_positional(number, trim="0")
    return np.format_float_scientific(number, trim="0").upper()


def _assignments(members: Mapping[str, Any], owner: str = "tuning") -> Iterator[str]:
    for name, value in members.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{owner}.{name}")
            continue
        if isinstance(value, list):
            for number, each in enumerate(value, 1):
                yield from _assignments(each, f"{owner}.{name}[{number}]")
            continue
        for index, element in np.ndenumerate(value):
            subscripts = f"[{', '.join(str(i + 1) for i in index)}]" if index else ""
            yield f"{owner}.{name}{subscripts} := {literal(element)};\n"


def learned_sources(
    loop_name: str, tuning: Mapping[str, Any], fed: Sequence[int] = ()
) -> dict[str, str]:
    """`tuning` has the members of PidnnTuning, and `fed` the signal of each load, from 0.

    Only letters and digits of the name are used.
    """
    further = "".join(f"    signal{it + 1} : REAL;\n" for it in sorted(fed) if it > 1)
    loads = " ".join(f"load{i} := signal{it + 1}," for i, it in enumerate(fed, 1))
    loads += "\n    " * bool(fed)
    loader, program = f"PidnnLoad{stem(loop_name)}", f"PidnnRun{stem(loop_name)}"
    assignments = "".join(_assignments(tuning))
    edition = 1 + zlib.crc32(assignments.encode()) % 2**30
    return {
        f"{loader}.st": f"""\
(* Fills a PidnnTuning with what the daemon learned. Written by pidnn plc export. *)
FUNCTION_BLOCK {loader}
VAR_IN_OUT
    tuning : PidnnTuning;
END_VAR
{assignments}tuning.edition := {edition};
tuning.loaded := TRUE;
END_FUNCTION_BLOCK
""",
        f"{program}.st": f"""\
(* The learned loop, with no PC. Call it from PLC_PRG in every scan, with your own channels.
   Written by pidnn plc export. *)
PROGRAM {program}
VAR_INPUT
    setpoint : REAL;        (* pv units *)
    pv : REAL;              (* pv units *)
    pv_fault : BOOL;
    sensor_ms : UDINT := 2000;  (* longer than the input takes to bring a new reading *)
    running : BOOL := TRUE; (* FALSE while the plant is not *)
    signal1 : REAL;         (* the loop's signals, in their order and their own units *)
    signal2 : REAL;
{further}    feedforward : REAL;     (* output units *)
    manual : BOOL;
    reset : BOOL;
END_VAR
VAR_OUTPUT
    output : REAL;
    bad_pv : BOOL;
    latched : BOOL;         (* at the safe output, until reset or manual *)
    power_cut : BOOL;       (* the sensor seems to be loose *)
    retreated : BOOL;       (* the starting gains run *)
END_VAR
VAR RETAIN
    (* For the operator's panel to write while in manual. In auto it follows the output, less
       any boost, so the loop goes on from there after a reboot. *)
    manual_output : REAL := {literal(tuning["basis"]["first_output"])};
    steady_output : REAL := -1.0E30;    (* none yet *)
    output_at_setpoint : REAL := -1.0E30;
    steady_setpoint : REAL := -1.0E30;
    tripped : BOOL;
END_VAR
VAR
    tuning : PidnnTuning;
    loader : {loader};
    scan_time : PidnnScanTime;
    controller : PidnnController;
END_VAR
IF NOT tuning.loaded OR (tuning.edition <> {edition}) THEN    (* also after an online change *)
    loader(tuning := tuning);
END_IF;

scan_time();
controller({loads}elapsed_ms := scan_time.elapsed_ms, setpoint := setpoint, pv := pv,
    pv_fault := pv_fault, signal1 := signal1, signal2 := signal2, feedforward := feedforward,
    manual := manual, manual_output := manual_output, reset := reset, learn := FALSE,
    sensor_ms := sensor_ms, running := running, start_tripped := tripped,
    start_steady := steady_output, start_at_setpoint := output_at_setpoint,
    start_setpoint := steady_setpoint, tuning := tuning);
output := controller.output;
bad_pv := controller.bad_pv;
latched := controller.tripped;
power_cut := controller.power_cut;
retreated := controller.retreated;
tripped := controller.tripped;
steady_output := controller.steady_output;
output_at_setpoint := controller.output_at_setpoint;
steady_setpoint := controller.steady_setpoint;
IF NOT manual THEN
    manual_output := controller.unboosted;
END_IF;
END_PROGRAM
""",
    }
