(* The output's recent steady value, and the outputs to leave behind when control ends.
   Call it after the output is set.

   The steady drive may be that of an older setpoint or load. So the value never has notably more
   heat, or less cooling, than the loop needed when it was last steered. Cooling for a setpoint
   change counts only once it has lasted at the limit. *)
FUNCTION_BLOCK PidnnSteady
VAR_INPUT
    output : REAL;      (* output units *)
    duration : REAL;    (* time since the last step; 0 between steps *)
    setpoint : REAL;    (* a fraction of the span *)
    reading : REAL;     (* of PidnnSensor, likewise: what the output holds in manual *)
    kick : REAL;        (* the drive's first answer to a jump of a whole span *)
    steered : BOOL;     (* in auto, on a good pv *)
    remote : BOOL;      (* by the daemon, whose boost cannot be told from the rest of its output *)
    manual : BOOL;
    latched : BOOL;     (* the output is a safe one, which is to stay *)
    running : BOOL;
    moved : REAL;       (* the part of the error that a change of setpoint made *)
    extra_kick : REAL;  (* the drive that it adds beyond what the commissioned gains would *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR_OUTPUT
    (* All in output units. *)
    value : REAL;       (* the output itself until there is a steady one *)
    for_pid : REAL;     (* the output, or the steady one during a setpoint change *)
    for_manual : REAL;  (* the same, but with no more heat than now *)
    for_hold : REAL;    (* and in an upset, no more heat and no less cooling than is steady *)
    fighting : BOOL;    (* at full cooling against a load *)
END_VAR
VAR CONSTANT
    EXCURSION : REAL := 0.02;   (* a larger error is an upset, not control at the setpoint *)
    LEAST_MOVE : REAL := 0.005;
    STEADY_LAG : REAL := 0.5;   (* of the time scale, at the setpoint *)
    UPSET_LAG : REAL := 10.0;   (* and away from it, for a loop that is never calm *)
    NEAR_LIMIT : REAL := 0.05;  (* noise takes the drive this far off its limit *)
    OFF_LIMIT : REAL := 0.1;    (* of the time scale: a derivative's takes it further, so long *)
    RECENT_LAG : REAL := 0.05;  (* likewise: enough to average noise *)
    NOTABLE : REAL := 0.05;     (* noise leaves the recent and steady drives nearer than this *)
    ANY_SETPOINT : REAL := -1.0E30;
END_VAR
VAR
    moving : BOOL;
    calm : BOOL;
    drive : REAL;
    recent : REAL;      (* the drive without its noise *)
    noise : REAL;
    share : REAL;       (* of the time scale, that this step covers *)
    change : REAL;
    residue : REAL;     (* changes too small for a 32-bit average yet *)
    full_for : REAL;
    off_limit_for : REAL;
    at_limit : BOOL;
END_VAR
(* With no integral the error of a move never ends, and the output that it gives is needed. *)
moving := (ABS(moved) > LEAST_MOVE) AND (remote OR (basis.start_ki > 0.0)) AND NOT law.parked;
calm := (ABS(law.error) < EXCURSION + law.noise_band) AND NOT (remote AND moving);
IF manual THEN
    calm := running;
END_IF;

drive := law.drive;
IF extra_kick <> 0.0 THEN
    drive := LIMIT(basis.low, law.demand - extra_kick, basis.high);
END_IF;
share := duration / MAX(basis.time_scale, 1.0E-6);
IF steered OR manual THEN
    noise := kick * law.noise_band;
    recent := LIMIT(drive - noise, recent + (drive - recent) * MIN(share / RECENT_LAG, 1.0),
        drive + noise);
    law.needed := SEL(moving, recent, MAX(recent, basis.unheated));
END_IF;
IF SEL(law.has_steady, (steered OR manual) AND calm, latched) THEN
    law.steady := drive;
    law.needed := drive;
    law.steady_setpoint := ANY_SETPOINT;
    law.has_steady := TRUE;
ELSIF law.has_steady AND (manual
    OR (steered AND (calm OR ((law.drive > basis.low) AND (law.drive < basis.high))))) THEN
    share := MIN(share / SEL(calm, UPSET_LAG, STEADY_LAG), 1.0);
    change := (drive - law.steady) * share + residue;
    drive := law.steady + change;
    residue := change - (drive - law.steady);
    law.steady := drive;
    IF law.steady_setpoint < -1.0E9 THEN
        law.steady_setpoint := setpoint;
    ELSE
        law.steady_setpoint := law.steady_setpoint
            + (SEL(manual, setpoint, reading) - law.steady_setpoint) * share;
    END_IF;
END_IF;

IF manual OR latched OR NOT running THEN
    full_for := 0.0;
ELSIF steered AND basis.cools THEN
    at_limit := law.drive - basis.low < NEAR_LIMIT * basis.drive_span;
    off_limit_for := SEL(at_limit, off_limit_for + duration, 0.0);
    full_for := SEL((law.error <= -EXCURSION)
        AND (off_limit_for <= MIN(full_for, OFF_LIMIT * basis.time_scale)),
        0.0, full_for + duration);
END_IF;
fighting := (full_for > 0.0) AND at_limit AND NOT moving;

IF full_for > basis.time_scale THEN   (* full cooling counts as steady once it has lasted *)
    drive := basis.low;
ELSIF NOT law.has_steady THEN
    drive := MIN(law.drive, basis.unheated);
ELSIF (law.needed < law.steady - NOTABLE * basis.drive_span) AND NOT manual THEN
    drive := law.needed;
ELSE
    drive := law.steady;
END_IF;
for_pid := basis.output_zero + basis.output_span * drive;
value := SEL(law.has_steady, output, for_pid);
IF moving THEN
    for_manual := basis.output_zero
        + basis.output_span * MIN(drive, MAX(law.drive, basis.unheated));
    for_hold := for_manual;
ELSE
    for_hold := SEL(calm OR (law.drive <= drive), for_pid, output);
    for_pid := output;
    for_manual := output;
END_IF;
END_FUNCTION_BLOCK
