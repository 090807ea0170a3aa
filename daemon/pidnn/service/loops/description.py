"""A configured loop, as the gateway is told of it."""

from pidnn.config.schema import Config
from pidnn.interface.messages import LoopInfo


def info_of(config: Config, name: str, row: int) -> LoopInfo:
    """A running loop adds its starting gains, and whether another loop sets its setpoint."""
    loop, (output_range, output_unit) = config.loops[name], config.output_of(name)
    return LoopInfo(
        name,
        row,
        loop.description,
        loop.link,
        loop.period,
        loop.authority,
        units={"pv": loop.pv.unit, "output": output_unit},
        ranges={
            "pv": loop.pv.range,
            "setpoint": loop.setpoint_range,
            "output": output_range,
            "manual_output": loop.output_limits or output_range,
        },
        output_raises_pv=loop.output_raises_pv,
        starting_gains=None,
        setpoint_source="plc" if loop.setpoint_from_plc else "operator",
        group=loop.group,
        knows_mode=loop.authority == "control" or loop.plc_auto is not None,
    )
