"""`pidnn status`: what a running daemon is doing."""

import contextlib
import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from pidnn.cli.options import ConfigOption, JsonOption, StateDirOption
from pidnn.errors import PidnnError, UsageError
from pidnn.interface.local import ask, find_state_dir

app = typer.Typer()

COLUMNS = ("mode", "setpoint", "pv", "output", "kp", "ti", "td", "learning", "missed_ticks")
NO_FAULT = ("none", "unknown")


def read_status(state_dir: Path, loop: str | None) -> dict[str, Any]:

    status = ask(state_dir, {"loop": loop})
    if loop is not None and not status["loops"]:
        raise UsageError(f"there is no loop called {loop}; `pidnn status` lists them")
    return status


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _cells(loop: dict[str, Any]) -> list[str]:
    """With the gains as the configuration gives them."""
    kp, ki, kd = loop["kp"], loop["ki"], loop["kd"]
    times = {"ti": kp / ki if ki else math.inf, "td": kd / kp} if kp else {"ti": None, "td": None}
    shown = loop | times
    return [_cell(shown[name]) for name in COLUMNS]


def _was_edited(configuration: dict[str, Any]) -> bool:
    with contextlib.suppress(OSError):
        return bool(Path(configuration["path"]).stat().st_mtime > configuration["read"])
    return False


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _advice(loop: dict[str, Any]) -> str:
    if loop["advised_kp"] is None:
        return str(loop["last_decision"] or "none yet; it needs a few loads or setpoint changes")
    gains = ", ".join(f"{name} {_cell(loop[f'advised_{name}'])}" for name in ("kp", "ti", "td"))
    if settings := loop.get("advised_plc_settings"):
        gains += " (in the PLC's form: P {:.4g}, I {:.4g}, D {:.4g})".format(*settings)
    ratio = loop["advised_benefit"]
    return gains + ("" if ratio is None else f", for a predicted {ratio:.2f} times the error")


@app.command()
def status(
    loop: Annotated[str | None, typer.Argument(help="Show all about this loop.")] = None,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the loops of a running daemon. It fails if there is none, or if ticks have stopped."""
    from pidnn.interface.parameters import PARAMETERS

    state = read_status(find_state_dir(config, state_dir), loop)
    loops = state["loops"]
    if as_json:
        print(json.dumps(state))
    elif loop is None:
        rows = [[name, *_cells(values)] for name, values in loops.items()]
        _print_table([["loop", *COLUMNS], *rows])
    else:
        values = loops[loop]
        rows = [[name, _cell(values[name]), it.description] for name, it in PARAMETERS.items()]
        _print_table([["authority", values["authority"], ""], *rows])
        print(f"learner: {values['last_decision'] or 'it waits for a move to learn from'}")
        if values.get("signals") and values["authority"] == "control":
            print(f"signals: {values['signals']}")
    if not as_json:
        for name, values in loops.items():
            if (found := values["diagnosis"]) and (loop or found["cause"] not in NO_FAULT):
                action = "" if found["cause"] in NO_FAULT else f" {found['action']}"
                print(f"diagnosis of {name}: {found['cause']}. {found['evidence']}{action}")
            if values["authority"] != "control" and values["learning"] != "off":
                print(f"advice for {name}: {_advice(values)}")
                if values.get("signals"):
                    print(f"signals of {name}: {values['signals']}")
        if (configuration := state.get("configuration")) and _was_edited(configuration):
            print(f"{configuration['path']} has been edited: `pidnn reload` applies it")
        for link in state["links"]:
            if link["problem"]:
                print(f"link {link['name']}: {link['problem']}")
        for alarm in state["alarms"]:
            marks = "active" if alarm["active"] else "gone"
            marks += "" if alarm["acknowledged"] else ", not acknowledged"
            print(
                f"{alarm['severity']} on {alarm['loop'] or 'the daemon'} ({marks}): {alarm['text']}"
            )
    if not state["ticking"]:
        raise PidnnError("the daemon answers, but some loop has stopped ticking")
