"""`pidnn autotune`: a bounded experiment on a loop of the running daemon."""

import signal
import time
from typing import Annotated

import typer

from pidnn.cli.operate import send
from pidnn.cli.options import ConfigOption, StateDirOption
from pidnn.cli.status import read_status
from pidnn.errors import PidnnError
from pidnn.interface.local import find_state_dir

app = typer.Typer()

POLL = 0.25  # s


@app.command()
def autotune(
    loop: Annotated[str, typer.Argument(help="A loop under control authority, at a steady pv.")],
    amplitude: Annotated[
        float | None, typer.Option(help="Output units each way; 5 % of the range unless set.")
    ] = None,
    pv_low: Annotated[
        float | None, typer.Option(help="Stop below it; 10 % of the range under the pv unless set.")
    ] = None,
    pv_high: Annotated[float | None, typer.Option(help="Stop above it; likewise.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds; an hour unless set.")] = None,
    wait: Annotated[bool, typer.Option(help="Follow it to its end. Ctrl-C stops it.")] = True,
    abort: Annotated[bool, typer.Option("--abort", help="Stop the one that is running.")] = False,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Find starting gains by moving the loop's output within limits."""
    folder = find_state_dir(config, state_dir)
    if abort:
        print(send(folder, loop, "abort_autotune"))
        return
    limits = {
        "amplitude": amplitude,
        "pv_low": pv_low,
        "pv_high": pv_high,
        "time_limit": time_limit,
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(send(folder, loop, "autotune", {key: it for key, it in limits.items() if it is not None}))
    stage = ""
    try:
        while wait:
            state = read_status(folder, loop)["loops"][loop]["autotune"]
            if not state["running"] and not state["tuned"]:
                raise PidnnError(state["text"] or "the loop was restarted during the experiment")
            if state["text"] != stage:
                print(stage := state["text"], flush=True)
            wait = state["running"]
            time.sleep(POLL if wait else 0)
    except KeyboardInterrupt:
        raise PidnnError(send(folder, loop, "abort_autotune")) from None
