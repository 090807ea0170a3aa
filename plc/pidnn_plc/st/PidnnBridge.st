(* One loop that the pidnn daemon may watch, tune or drive, while the PLC owns its safety.
   Call it in every scan, between PidnnReceive and PidnnPublish.

   The output comes from the first of these that applies:
     1. bad settings, or the interlock      the safe output
     2. manual                              the operator's output
     3. the daemon in manual                its output
     4. a sensor fault past hold_ms         the safe output, until reset or manual
     5. the daemon in auto, or latched      its output
     6. the daemon sending gains            the local PID on them
     7. no daemon                           the fallback
   Every change but one to the safe output is bumpless. *)
FUNCTION_BLOCK PidnnBridge
VAR_INPUT
    elapsed_ms : UDINT;     (* since the last call: see PidnnScanTime *)
    pv : REAL;
    pv_fault : BOOL;        (* from the input's own diagnosis *)
    setpoint : REAL;        (* the PLC's own; the daemon's stands until this one changes *)
    manual : BOOL;          (* operator override *)
    manual_output : REAL;   (* keep it equal to "output" outside manual, for a bumpless switch *)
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
    measure : PidnnMeasure;
    drive : PidnnDrive;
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
    waited_ms : UDINT;      (* since the local PID's last step *)
    fallback : INT;
    kp : REAL;
    ti : REAL;
    td : REAL;
    factor : REAL;
    slack : REAL;
    direction : REAL;
    seconds : REAL;
END_VAR
IF NOT started THEN
    (* The jump makes every heartbeat from before the reboot too old. *)
    memory.clock := memory.clock + DAY_MS;
    IF NOT (memory.valid AND settings.resume_output
        AND PidnnWithin(memory.output, -1.0E9, 1.0E9)) THEN
        memory.output := settings.safe_output;
    END_IF;
    free_ms := DAY_MS;
    was_reset := reset;     (* a button that is stuck resets nothing at power-up *)
    started := TRUE;
END_IF;
memory.clock := memory.clock + elapsed_ms;
free_ms := MIN(free_ms + elapsed_ms, DAY_MS);
output := memory.output;

usable := (settings.pv_low < settings.pv_high) AND (settings.output_low < settings.output_high)
    AND (settings.setpoint_low <= settings.setpoint_high)
    AND PidnnWithin(settings.kp, 1.0E-9, 1.0E9) AND PidnnWithin(settings.td, 0.0, 1.0E6)
    AND ((settings.ti = 0.0) OR PidnnWithin(settings.ti, 1.0E-3, 1.0E9))
    AND (settings.rate_limit >= 0.0) AND PidnnWithin(settings.gain_factor, 1.0, 1000.0)
    AND (settings.timeout_ms > 0) AND (settings.timeout_ms < DAY_MS)
    AND (settings.authority >= 0) AND (settings.authority <= 2)
    AND (settings.fallback >= FALLBACK_PID) AND (settings.fallback <= FALLBACK_SAFE);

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
IF usable THEN
    memory.setpoint := PidnnClip(PidnnClip(memory.setpoint, settings.pv_low, settings.pv_high),
        settings.setpoint_low, settings.setpoint_high);
    memory.valid := TRUE;
END_IF;

slack := 0.05 * (settings.pv_high - settings.pv_low);
pv_good := NOT pv_fault AND PidnnWithin(pv, settings.pv_low - slack, settings.pv_high + slack);
IF pv_good OR manual OR (request = REQUEST_MANUAL) THEN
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
direction := SEL(settings.output_raises_pv, -1.0, 1.0);
IF pv_good AND ((state = STATE_LOCAL_PID) OR (state = STATE_DAEMON_GAINS)) THEN
    waited_ms := waited_ms + elapsed_ms;
    IF NOT law.primed THEN      (* a first step of no length, which leaves the output as it is *)
        law.drive := direction * output;
        law.demand := law.drive;
        waited_ms := 0;
    END_IF;
    IF (waited_ms >= MAX(settings.period_ms, 1)) OR NOT law.primed THEN
        (* A scan that stalled is not integrated. *)
        seconds := 0.001 * UDINT_TO_REAL(MIN(waited_ms, settings.period_ms + 1000));
        waited_ms := 0;
        measure(setpoint := memory.setpoint, pv := pv, duration := seconds,
            slope_lag := td / 10.0, law := law);
        drive(kp := kp, ki := SEL(ti > 0.0, 0.0, kp / MAX(ti, 1.0E-6)), kd := kp * td,
            duration := seconds,
            low := MIN(direction * settings.output_low, direction * settings.output_high),
            high := MAX(direction * settings.output_low, direction * settings.output_high),
            reach := SEL(settings.rate_limit > 0.0, 1.0E30, settings.rate_limit * seconds),
            law := law);
        output := direction * law.drive;
    END_IF;
ELSE
    law.primed := FALSE;
    IF (state = STATE_DAEMON_OUTPUT) AND (request = REQUEST_LATCHED)
        AND (wanted = settings.safe_output) THEN
        output := settings.safe_output;
    ELSIF (state = STATE_DAEMON_OUTPUT) OR (state = STATE_MANUAL) THEN
        IF state = STATE_MANUAL THEN
            wanted := SEL(PidnnWithin(manual_output, -1.0E9, 1.0E9), output, manual_output);
        END_IF;
        limiter(start := output, target := wanted, reach := SEL(settings.rate_limit > 0.0, 1.0E30,
            settings.rate_limit * 0.001 * UDINT_TO_REAL(elapsed_ms)));
        output := PidnnClip(limiter.value, settings.output_low, settings.output_high);
    ELSIF (state = STATE_SAFE) OR (state >= STATE_INTERLOCK) THEN
        output := settings.safe_output;
    END_IF;
END_IF;
IF usable AND (output <> settings.safe_output) THEN
    output := PidnnClip(output, settings.output_low, settings.output_high);     (* they may move *)
END_IF;
memory.output := output;

status.clock := memory.clock;
status.pv := pv;
status.setpoint := memory.setpoint;
status.output := output;
status.kp := kp;
status.ti := ti;
status.td := td;
status.owner := watchdog.owner;
status.accepted := watchdog.stamp;
status.timeout_ms := settings.timeout_ms;
status.state := INT_TO_UINT(state);
status.authority := INT_TO_UINT(LIMIT(0, settings.authority, 2));
status.flags := FLAG_BAD_PV * BOOL_TO_UINT(NOT pv_good)
    + FLAG_INTRUDER * BOOL_TO_UINT(watchdog.intruder)
    + FLAG_MALFORMED * BOOL_TO_UINT(watchdog.malformed)
    + FLAG_GAINS_REFUSED * BOOL_TO_UINT(gains_refused)
    + FLAG_OWN_SETPOINT * BOOL_TO_UINT(settings.own_setpoint)
    + FLAG_OUTPUT_LOWERS_PV * BOOL_TO_UINT(NOT settings.output_raises_pv);
END_FUNCTION_BLOCK
