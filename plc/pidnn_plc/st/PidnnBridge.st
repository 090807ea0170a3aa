(* One loop that the pidnn daemon may watch, tune or drive, while the PLC owns its safety.
   Call it in every scan, between PidnnReceive and PidnnPublish.

   The output comes from the first of these that applies:
     1. the interlock, or bad settings      safe_output if given; else 0, or the safe output
     2. manual                              the operator's output
     3. the daemon in manual                its output
     4. a sensor fault past hold_ms         the safe output, until reset or manual
     5. the daemon in auto, or latched      its output
     6. the daemon sending gains            the local PID on them
     7. no daemon                           the fallback
   Every change is bumpless, unless it goes to the safe output or drops a boost. *)
FUNCTION_BLOCK PidnnBridge
VAR_INPUT
    elapsed_ms : UDINT;     (* since the last call: see PidnnScanTime *)
    pv : REAL;              (* pv units *)
    pv_fault : BOOL;        (* from the input's own diagnosis *)
    running : BOOL := TRUE; (* while FALSE, nothing winds up, learns or trips *)
    setpoint : REAL;        (* pv units: the PLC's own; the daemon's stands until this changes *)
    manual : BOOL;          (* operator override *)
    manual_output : REAL;   (* output units; keep it equal to "unboosted" outside manual *)
    interlock : BOOL;
    reset : BOOL;           (* its rising edge clears a sensor trip or a parked output *)
    command : PidnnCommand;
END_VAR
VAR_IN_OUT
    settings : PidnnSettings;
    memory : PidnnMemory;
END_VAR
VAR_OUTPUT
    output : REAL;
    unboosted : REAL;       (* the output, or the steady one during a setpoint change *)
    over_range : BOOL;      (* the pv has walked out of its range *)
    power_cut : BOOL;       (* and stayed below it under the local PID *)
    spikes : UDINT;         (* lone wild readings that were left out *)
    state : INT;            (* one of the STATE constants *)
    status : PidnnStatus;
END_VAR
VAR CONSTANT
    STATE_LOCAL_PID : INT := 1;
    STATE_HOLD : INT := 2;
    STATE_SAFE : INT := 3;
    STATE_DAEMON_GAINS : INT := 4;
    STATE_DAEMON_OUTPUT : INT := 5;
    STATE_MANUAL : INT := 6;
    STATE_INTERLOCK : INT := 7;
    STATE_TRIPPED : INT := 8;
    STATE_BAD_SETTINGS : INT := 9;

    FLAG_BAD_PV : UINT := 1;
    FLAG_INTRUDER : UINT := 2;
    FLAG_MALFORMED : UINT := 4;
    FLAG_GAINS_REFUSED : UINT := 8;
    FLAG_OWN_SETPOINT : UINT := 16;
    FLAG_OUTPUT_LOWERS_PV : UINT := 32;
    FLAG_NOT_RUNNING : UINT := 64;

    REQUEST_GAINS : UDINT := 1;
    REQUEST_AUTO : UDINT := 2;
    REQUEST_MANUAL : UDINT := 3;
    REQUEST_LATCHED : UDINT := 4;

    FALLBACK_PID : INT := 0;
    FALLBACK_HOLD : INT := 1;
    FALLBACK_SAFE : INT := 2;

    DAY_MS : UDINT := 86400000;
END_VAR
VAR
    watchdog : PidnnWatchdog;
    checked : PidnnReadSettings;
    basis : PidnnBasis;
    sensor : PidnnSensor;
    hold_limit : PidnnHoldLimit;
    local_pid : PidnnLocalPid;
    follow : PidnnFollow;
    steady : PidnnSteady;
    law : PidnnLaw;
    limiter : PidnnRamp;
    started : BOOL;
    was_reset : BOOL;
    usable : BOOL;
    pv_good : BOOL;
    gains_refused : BOOL;
    request : UDINT;        (* the owner's; 0 with no owner *)
    wanted : REAL;          (* the owner's output *)
    informed : BOOL;        (* the owner has seen the output since the PLC last overrode it *)
    free_ms : UDINT;        (* since that override *)
    bad_ms : UDINT;
    fallback : INT;
    kp : REAL;
    ti : REAL;
    td : REAL;
    factor : REAL;
    period : REAL;          (* s, of the local PID *)
    kick : REAL;            (* its first answer to a jump of a whole span *)
    target : REAL;          (* the setpoint, as a fraction of the span *)
    safe_output : REAL;
    commanded : BOOL;
    remote : BOOL;          (* the daemon steers, in auto *)
    acts : BOOL;            (* the local PID does *)
    latched : BOOL;
    shows_high : BOOL;
END_VAR
checked(settings := settings, basis := basis);
usable := checked.usable;
IF NOT started THEN
    (* The jump makes every heartbeat from before the reboot too old. *)
    memory.clock := memory.clock + DAY_MS;
    memory.has_steady := memory.valid AND memory.has_steady
        AND PidnnWithin(memory.steady_output, -1.0E9, 1.0E9)
        AND PidnnWithin(memory.output_at_setpoint, -1.0E9, 1.0E9);
    IF NOT (memory.valid AND settings.resume_output
        AND PidnnWithin(memory.output, -1.0E9, 1.0E9)) THEN
        memory.output := PidnnClip(SEL(memory.has_steady, basis.first_output, memory.steady_output),
            basis.safe_low, basis.safe_high);
    END_IF;
    output := memory.output;
    follow(output := output, basis := basis, law := law);
    law.has_steady := memory.has_steady;
    IF law.has_steady THEN
        law.steady := basis.output_span * memory.output_at_setpoint;
        law.needed := basis.output_span * memory.steady_output;
        law.steady_setpoint := PidnnClip(memory.steady_setpoint, -1.0E30, 1.0E9);
    END_IF;
    free_ms := DAY_MS;
    was_reset := reset;     (* a button that is stuck resets nothing at power-up *)
    started := TRUE;
END_IF;
memory.clock := memory.clock + elapsed_ms;
free_ms := MIN(free_ms + elapsed_ms, DAY_MS);
safe_output := PidnnClip(SEL(memory.has_steady, output, memory.steady_output),
    basis.safe_low, basis.safe_high);

(* ---- What the daemon asks ---- *)
watchdog(command := command, clock := memory.clock, timeout_ms := settings.timeout_ms,
    authority := settings.authority);
IF watchdog.accepted THEN
    request := command.request;
    wanted := command.output;
    informed := memory.clock - watchdog.stamp < free_ms;
    memory.parked := request >= REQUEST_MANUAL;
    IF (request <> REQUEST_GAINS) AND NOT settings.own_setpoint THEN
        memory.setpoint := command.setpoint;
    END_IF;
ELSIF watchdog.owner = 0 THEN
    request := 0;
END_IF;

IF (request <> REQUEST_GAINS) OR (watchdog.accepted AND (command.kp = 0.0)) OR (kp = 0.0) THEN
    kp := settings.kp;
    ti := settings.ti;
    td := settings.td;
    gains_refused := FALSE;
END_IF;
IF usable AND watchdog.accepted AND (request = REQUEST_GAINS) AND (command.kp <> 0.0) THEN
    (* All three or none: a mixture would be a tuning that nobody has checked. *)
    factor := settings.gain_factor;
    gains_refused := NOT (PidnnWithin(command.kp, settings.kp / factor, settings.kp * factor)
        AND PidnnWithin(command.ti, settings.ti / factor, settings.ti * factor)
        AND PidnnWithin(command.td, 0.0, MAX(settings.td * factor, settings.ti / 4.0)));
    IF NOT gains_refused THEN
        kp := command.kp;
        ti := command.ti;
        td := command.td;
    END_IF;
END_IF;

(* ---- What the plant and the operator say ---- *)
IF PidnnWithin(setpoint, -1.0E9, 1.0E9) THEN
    IF settings.own_setpoint OR NOT memory.valid
        OR ((request < REQUEST_AUTO) AND (setpoint <> memory.local_setpoint)) THEN
        memory.setpoint := setpoint;
    END_IF;
    memory.local_setpoint := setpoint;
END_IF;
pv_good := NOT pv_fault;
IF usable THEN
    memory.setpoint := PidnnClip(PidnnClip(memory.setpoint, settings.pv_low, settings.pv_high),
        settings.setpoint_low, settings.setpoint_high);
    memory.valid := TRUE;
    target := (memory.setpoint - basis.pv_zero) / basis.pv_span;    (* the span is above 0 *)
    period := 0.001 * UDINT_TO_REAL(MAX(settings.period_ms, 1));
    kick := kp * basis.pv_span * (1.0 + td / (period + td / 10.0));
    sensor(pv := pv, pv_fault := pv_fault, duration := 0.001 * UDINT_TO_REAL(elapsed_ms),
        refresh := 0.001 * UDINT_TO_REAL(settings.sensor_ms), period := period, kick := kick,
        basis := basis, law := law);
    pv_good := NOT sensor.bad;
END_IF;
over_range := sensor.over_range;
spikes := sensor.spikes;

IF pv_good OR manual OR (request = REQUEST_MANUAL) OR NOT running THEN
    bad_ms := 0;
ELSE
    bad_ms := MIN(bad_ms + elapsed_ms, DAY_MS);
END_IF;
IF manual OR (reset AND NOT was_reset) THEN
    memory.tripped := FALSE;
    memory.parked := request >= REQUEST_MANUAL;
ELSIF request = REQUEST_MANUAL THEN
    memory.tripped := FALSE;
END_IF;
was_reset := reset;
memory.tripped := memory.tripped OR (bad_ms > settings.hold_ms);

(* ---- Who sets the output ---- *)
fallback := SEL(settings.authority = 2, FALLBACK_PID, settings.fallback);
hold_limit(elapsed_ms := elapsed_ms, heater := checked.heater, setpoint := target,
    holding := usable AND (request = 0) AND ((fallback = FALLBACK_HOLD) OR memory.parked)
        AND NOT manual,
    pv := sensor.value, pv_good := pv_good AND NOT sensor.blind, settings := settings,
    over_range := over_range AND running AND (basis.safe_low = basis.safe_high));
IF NOT usable THEN
    state := STATE_BAD_SETTINGS;
ELSIF interlock THEN
    state := STATE_INTERLOCK;
ELSIF manual THEN
    state := STATE_MANUAL;
ELSIF memory.tripped THEN
    state := STATE_TRIPPED;
ELSIF request >= REQUEST_AUTO THEN
    state := SEL(informed, STATE_HOLD, STATE_DAEMON_OUTPUT);
ELSIF request = REQUEST_GAINS THEN
    state := STATE_DAEMON_GAINS;
ELSIF fallback = FALLBACK_SAFE THEN
    state := STATE_SAFE;
ELSIF hold_limit.ended AND NOT (checked.heater AND (memory.output < safe_output)) THEN
    state := STATE_SAFE;    (* but a heater that was shut off stays off *)
ELSIF (fallback = FALLBACK_HOLD) OR memory.parked THEN
    state := STATE_HOLD;
ELSE
    state := STATE_LOCAL_PID;
END_IF;
IF state >= STATE_MANUAL THEN
    informed := FALSE;
    free_ms := 0;
END_IF;

(* ---- The output ---- *)
commanded := state = STATE_DAEMON_OUTPUT;
remote := commanded AND (request = REQUEST_AUTO);
acts := (state = STATE_LOCAL_PID) OR (state = STATE_DAEMON_GAINS)
    OR ((state = STATE_HOLD) AND NOT (running OR memory.parked));
latched := (state = STATE_SAFE) OR (state = STATE_TRIPPED);
local_pid(elapsed_ms := elapsed_ms, acts := acts, watches := remote, running := running,
    setpoint := target, pv := sensor.value, reading := sensor.reading,
    pv_good := pv_good AND NOT sensor.blind, kp := kp, ti := ti, td := td, start := memory.output,
    safe_output := safe_output, settings := settings, basis := basis, law := law);
power_cut := local_pid.power_cut;

(* From here memory.output is the output to reach. *)
IF interlock THEN
    output := checked.interlock_output;
    memory.output := output;
ELSIF latched OR NOT usable THEN
    (* A cooler that loses its daemon in a fight with a load goes on at full output. *)
    output := SEL(steady.fighting AND (state = STATE_SAFE), safe_output,
        PidnnClip(output, basis.safe_low, basis.safe_high));
    memory.output := output;
ELSIF commanded AND (request = REQUEST_LATCHED) AND (wanted = safe_output) THEN
    output := safe_output;
    memory.output := output;
ELSIF local_pid.drives THEN
    output := basis.output_span * law.drive;
    memory.output := SEL(state = STATE_HOLD, output, memory.output);
ELSE
    IF commanded THEN
        memory.output := PidnnClip(wanted, settings.output_low, settings.output_high);
    ELSIF manual THEN
        memory.output := PidnnClip(SEL(PidnnWithin(manual_output, -1.0E9, 1.0E9), output,
            manual_output), settings.output_low, settings.output_high);
    END_IF;
    limiter(start := output, target := memory.output, reach := SEL(settings.rate_limit > 0.0,
        1.0E30, settings.rate_limit * 0.001 * UDINT_TO_REAL(elapsed_ms)));
    output := limiter.value;
END_IF;
IF usable AND (output <> checked.interlock_output) THEN
    output := PidnnClip(output, settings.output_low, settings.output_high);     (* they may move *)
END_IF;

(* ---- What to go on from when control ends ---- *)
IF NOT (acts OR (remote AND running)) THEN
    follow(output := output, basis := basis, law := law);
ELSIF NOT local_pid.drives THEN
    law.drive := basis.output_span * output;
END_IF;
IF commanded AND (request = REQUEST_LATCHED) THEN
    (* The daemon's latched output is its steady one, so a trip here must not move it. *)
    law.steady := basis.output_span * memory.output;
    law.needed := law.steady;
    law.steady_setpoint := -1.0E30;
    law.has_steady := TRUE;
END_IF;
steady(output := output, duration := local_pid.seconds, steered := law.primed, remote := remote,
    manual := (state = STATE_MANUAL) OR (commanded AND (request = REQUEST_MANUAL)),
    latched := latched, running := running, setpoint := target, reading := sensor.reading,
    kick := kick,
    (* The daemon's boost comes with its setpoint, which may be before the next step here. *)
    moved := law.setpoint_error + SEL(remote AND running, 0.0, target - law.setpoint),
    basis := basis, law := law);
unboosted := steady.for_manual;
memory.steady_output := steady.value;
memory.output_at_setpoint := basis.output_span * law.steady;
memory.steady_setpoint := law.steady_setpoint;
memory.has_steady := law.has_steady;
IF remote THEN
    memory.output := SEL(fallback = FALLBACK_PID, steady.for_hold, steady.for_pid);
END_IF;

status.clock := memory.clock;
status.pv := pv;
status.setpoint := memory.setpoint;
status.output := output;
status.kp := kp;
status.ti := ti;
status.td := td;
status.owner := watchdog.owner;
status.accepted := watchdog.stamp;
IF watchdog.owner = 0 THEN  (* nobody waits for it, so it shows the output's limits in turn *)
    shows_high := NOT shows_high;
    status.accepted := BOOL_TO_UDINT(shows_high) + 2 * DINT_TO_UDINT(1000000000 + REAL_TO_DINT(
        1000.0 * PidnnClip(SEL(shows_high, settings.output_low, settings.output_high),
        -1.0E6, 1.0E6)));
END_IF;
status.timeout_ms := settings.timeout_ms;
status.state := INT_TO_UINT(state);
status.authority := INT_TO_UINT(LIMIT(0, settings.authority, 2));
status.flags := FLAG_BAD_PV * BOOL_TO_UINT(NOT pv_good)
    + FLAG_INTRUDER * BOOL_TO_UINT(watchdog.intruder)
    + FLAG_MALFORMED * BOOL_TO_UINT(watchdog.malformed)
    + FLAG_GAINS_REFUSED * BOOL_TO_UINT(gains_refused)
    + FLAG_OWN_SETPOINT * BOOL_TO_UINT(settings.own_setpoint)
    + FLAG_OUTPUT_LOWERS_PV * BOOL_TO_UINT(NOT settings.output_raises_pv)
    + FLAG_NOT_RUNNING * BOOL_TO_UINT(NOT running);
END_FUNCTION_BLOCK
