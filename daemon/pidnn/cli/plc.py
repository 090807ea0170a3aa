"""`pidnn plc`: files for the PLC engineer. It runs on Windows too."""

import textwrap
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidnn.cli.options import StateDirOption
from pidnn.errors import PidnnError, UsageError
from pidnn.interface.local import folder_in_use
from pidnn_plc.registers import MAX_SLOTS, SLOT_SIZE

if TYPE_CHECKING:
    from pidnn.report.plc import LearnedLoop

app = typer.Typer()
plc = typer.Typer(help="Structured Text for CoDeSys 2.3 and CODESYS 3.5.", no_args_is_help=True)
app.add_typer(plc, name="plc")

REGISTERS = 65536
IMPORTS = {
    "codesys2": "import it in CoDeSys 2.3 with Project > Import",
    "codesys3": "import it in CODESYS 3.5 with Project > Import PLCopenXML",
}
Target = StrEnum("Target", "codesys2 codesys3")


@plc.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    target: Annotated[
        Target, typer.Option(help="CoDeSys 2.3 (PLC1xx), or CODESYS 3.5 (PLC200, PLC210).")
    ] = Target["codesys2"],
    slots: Annotated[int, typer.Option(help="Loops on the bridge.", min=1, max=MAX_SLOTS)] = 1,
    bridge_address: Annotated[
        int, typer.Option(help="The bridge's first register, if others come before it.", min=0)
    ] = 0,
    examples: Annotated[
        bool, typer.Option(help="The example programs. Two need the OSCAT library.")
    ] = True,
    config: Annotated[
        Path | None, typer.Option(help="Also export a loop that this daemon has learned.")
    ] = None,
    loop: Annotated[str | None, typer.Option(help="Which loop, if there are several.")] = None,
    state_dir: StateDirOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier export.")] = False,
) -> None:
    """Write a file to import, the register table and the plain sources."""
    from pidnn.report.plc_folder import save_export
    from pidnn_plc.export import PROJECT_FILES, project_files, windows_text

    if bridge_address % 2 or bridge_address + slots * SLOT_SIZE > REGISTERS:
        raise UsageError(
            f"--bridge-address must be even, and leave room for {slots * SLOT_SIZE} registers"
        )
    if loop is not None and config is None:
        raise UsageError("--loop needs --config, the file that the daemon runs")
    learned = None if config is None else _learned_loop(config, loop, state_dir)
    own = learned.sources() if learned else {}
    files = project_files(slots, bridge_address, examples, own, target.value)
    notes = ""
    if learned is not None:
        notes = "What of the daemon's controller the PLC block leaves out:\n" + "".join(
            textwrap.fill(note, 80, initial_indent="- ", subsequent_indent="  ") + "\n"
            for note in learned.left_out()
        )
        files |= {"schedule.csv": learned.schedule_csv(), "left-out.txt": windows_text(notes)}
    save_export(folder, files, force)

    print(f"Wrote to {folder}:")
    print(f"  {PROJECT_FILES[target.value]}      {IMPORTS[target.value]}")
    print("  registers.csv  the bridge's Modbus variables, in their order")
    print("  st/            the same units as plain text, each after those that it uses")
    if learned is not None:
        from pidnn.report.terminal import columns

        print("  schedule.csv   the learned gains across the pv range\n")
        print(f"{columns(learned.prediction())}\n\n{notes}".lstrip("\n"), end="")


@plc.command("self-test")
def self_test(
    config: Annotated[Path, typer.Argument(help="A configuration with the PLC's link.")] = Path(
        "pidnn.toml"
    ),
    link: Annotated[str | None, typer.Option(help="Which link, if there are several.")] = None,
    after_power_cut: Annotated[
        bool, typer.Option("--after-power-cut", help="The PLC has been switched off and on.")
    ] = False,
) -> None:
    """Show the results of PidnnSelfTest on a PLC, and test its word order."""
    import asyncio

    from pidnn.config.loading import load
    from pidnn.report.terminal import columns
    from pidnn.service.check.self_test import self_test as run

    loaded = load(config)
    if link is None and len(loaded.links) == 1:
        (link,) = loaded.links
    if link is None or link not in loaded.links:
        raise UsageError(f"give --link one of the links in {config}: {', '.join(loaded.links)}")
    results, longest_scan = asyncio.run(run(loaded, link, after_power_cut))
    print(
        f"{columns([[*it] for it in results.items()])}\n\nThe longest scan took {longest_scan} ms."
    )
    if not after_power_cut and results.pop("retained memory") == "waiting":
        print("Now switch the PLC off and on, and run this again with --after-power-cut.")
    if failed := [check for check, result in results.items() if result != "pass"]:
        raise PidnnError(f"this PLC did not pass: {', '.join(failed)}")


def _learned_loop(path: Path, name: str | None, state_dir: Path | None) -> "LearnedLoop":
    from pidnn.config.loading import load
    from pidnn.control.settings import LoopSettings
    from pidnn.report.plc import LearnedLoop
    from pidnn.service.state import saved

    config = load(path)
    if name is None and len(config.loops) == 1:
        (name,) = config.loops
    if name is None or name not in config.loops:
        raise UsageError(f"give --loop one of the loops in {path}: {', '.join(config.loops)}")
    identity, settings = saved.identity_of(config, name), config.settings_of(name)
    folder = state_dir or folder_in_use(config.state_dir, path)

    def read(file: str) -> Any:
        path = saved.path_of(folder, file)
        try:
            return saved.read(path, identity)
        except saved.StateError as error:
            raise PidnnError(f"cannot use {path}: {error}") from None

    snapshot = read(f"{name}.learning")
    if snapshot is None:
        raise PidnnError(f"loop {name} has learned nothing yet: {folder} has no record of it")
    if found := (read(name) or {}).get("gains"):  # starting gains from autotune or from the PLC
        settings = replace(settings, kp=found[0], ti=found[1], td=found[2])
    own = config.loops[name]
    if own.setpoint_boost is None:  # no link can be lost here, so the boost needs no watchdog
        settings = replace(settings, setpoint_boost=LoopSettings.setpoint_boost)
    return LearnedLoop(name, settings, snapshot, advise=own.authority != "control")
