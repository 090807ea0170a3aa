(* A PID whose gains come from a learned network, with no PC. Call it in every scan: it makes
   one step in each of the tuning's periods.

   A bad pv holds the output, and after hold_time latches the safe output until reset or manual.
   Every return to auto is bumpless. *)
FUNCTION_BLOCK PidnnController
VAR_INPUT
    elapsed_ms : UDINT;     (* since the last call: see PidnnScanTime *)
    setpoint : REAL;        (* pv units *)
    pv : REAL;
    pv_fault : BOOL;        (* from the input's own diagnosis *)
    signal1 : REAL;         (* the measured signals that the loop learned with, in their units *)
    signal2 : REAL;
    feedforward : REAL;     (* output units *)
    manual : BOOL;
    manual_output : REAL;   (* also where the output starts in the first call *)
    reset : BOOL;           (* its rising edge clears a trip *)
    start_tripped : BOOL;   (* in the first call: "tripped" as it was retained *)
    learn : BOOL;           (* the per-sample rule. Nothing supervises it, and it can raise the
                               gains until the loop oscillates: use it only while you watch. *)
END_VAR
VAR_IN_OUT
    tuning : PidnnTuning;   (* the rule changes its weights: retain it to keep them *)
END_VAR
VAR_OUTPUT
    output : REAL;
    kp : REAL;              (* output units per pv unit *)
    ki : REAL;              (* kp / ti, with ti in s *)
    kd : REAL;              (* kp * td *)
    bad_pv : BOOL;
    tripped : BOOL;
    ready : BOOL;           (* FALSE, at the safe output, until a valid tuning is loaded *)
END_VAR
VAR CONSTANT
    MIN_MOVE : REAL := 0.002;   (* of the span; less is the noise of an analogue setpoint *)
END_VAR
VAR
    law : PidnnLaw;
    measure : PidnnMeasure;
    network : PidnnGainNetwork;
    drive : PidnnDrive;
    limiter : PidnnRamp;
    started : BOOL;
    has_target : BOOL;
    was_reset : BOOL;
    follows_on : BOOL;
    waited_ms : UDINT;
    bad_for : REAL;
    reading : REAL;
    target : REAL;
    moved_to : REAL;
    move_left : REAL;       (* periods *)
    value : REAL;
    scaled1 : REAL;
    scaled2 : REAL;
END_VAR
tripped := tripped AND NOT (manual OR (reset AND NOT was_reset));
was_reset := reset;
ready := tuning.loaded AND (tuning.period_ms > 0) AND (tuning.pv_span > 1.0E-12)
    AND (ABS(tuning.output_span) > 1.0E-12);
IF NOT ready THEN
    output := tuning.safe_output;
    started := FALSE;
    RETURN;
END_IF;

IF NOT started THEN
    tripped := (tripped OR start_tripped) AND NOT manual;
    output := tuning.safe_output;
    IF PidnnWithin(manual_output, -1.0E9, 1.0E9) AND (manual_output <> output) THEN
        output := PidnnClip(manual_output, tuning.output_low, tuning.output_high);
    END_IF;
    law.primed := FALSE;
    waited_ms := tuning.period_ms;
    started := TRUE;
ELSE
    waited_ms := waited_ms + elapsed_ms;
END_IF;
(* An operator does not wait for the next step. *)
IF manual THEN
    law.primed := FALSE;
    IF PidnnWithin(manual_output, -1.0E9, 1.0E9) THEN
        value := UDINT_TO_REAL(MIN(elapsed_ms, tuning.period_ms)) / UDINT_TO_REAL(tuning.period_ms);
        limiter(start := output, target := manual_output,
            reach := tuning.rate_limit * ABS(tuning.output_span) * value);
        output := PidnnClip(limiter.value, tuning.output_low, tuning.output_high);
    END_IF;
END_IF;
IF waited_ms < tuning.period_ms THEN
    RETURN;
END_IF;

reading := -1.0;
IF PidnnWithin(pv, -1.0E9, 1.0E9) AND NOT pv_fault THEN
    reading := (pv - tuning.pv_zero) / tuning.pv_span;
END_IF;
bad_pv := NOT PidnnWithin(reading, -0.05, 1.05);
bad_for := SEL(bad_pv, 0.0, bad_for + UDINT_TO_REAL(waited_ms / tuning.period_ms));
tripped := tripped OR ((bad_for > tuning.hold_time) AND NOT manual);
(* Missed steps are skipped, and after a long gap the last step says nothing about this one. *)
IF bad_pv OR tripped OR (waited_ms / 5 > tuning.period_ms) THEN
    law.primed := FALSE;
END_IF;
waited_ms := waited_ms MOD tuning.period_ms;
IF NOT law.primed THEN
    law.drive := (output - tuning.output_zero) / tuning.output_span;
    law.demand := law.drive;
END_IF;

(* An input that is not a number keeps its last value. *)
IF PidnnWithin(setpoint, -1.0E9, 1.0E9) THEN
    target := PidnnClip((setpoint - tuning.pv_zero) / tuning.pv_span, 0.0, 1.0);
    has_target := TRUE;
ELSIF NOT (has_target OR bad_pv) THEN   (* until there is a setpoint, stay where the pv is *)
    target := reading;
    has_target := TRUE;
END_IF;
move_left := MAX(move_left - 1.0, 0.0);
IF ABS(target - moved_to) > MIN_MOVE THEN
    moved_to := target;
    move_left := tuning.move_time;
END_IF;
IF PidnnWithin(feedforward, -1.0E9, 1.0E9) THEN
    value := PidnnClip(feedforward / tuning.output_span, -10.0, 10.0);
    IF law.primed THEN
        law.demand := law.demand + (value - law.feedforward);
    END_IF;
    law.feedforward := value;
END_IF;
IF PidnnWithin(signal1, -1.0E9, 1.0E9) THEN
    scaled1 := PidnnClip((signal1 - tuning.signal_middle[1]) * tuning.signal_scale[1], -1.0, 1.0);
END_IF;
IF PidnnWithin(signal2, -1.0E9, 1.0E9) THEN
    scaled2 := PidnnClip((signal2 - tuning.signal_middle[2]) * tuning.signal_scale[2], -1.0, 1.0);
END_IF;

IF tripped THEN
    output := tuning.safe_output;
ELSIF NOT (bad_pv OR manual) THEN
    follows_on := law.primed;
    measure(setpoint := target, pv := reading, duration := 1.0,
        pv_lag := SEL(move_left > 0.0, tuning.pv_lag, 0.0),
        slope_lag := tuning.slope_lag, deadband := tuning.deadband, law := law);
    (* At a limit the gains did not set the output, so there is nothing to learn. *)
    network(signal1 := scaled1, signal2 := scaled2, cautious := move_left > 0.0,
        learn := learn AND (law.demand = law.drive), follows_on := follows_on,
        tuning := tuning, law := law);
    drive(kp := network.kp, ki := network.ki, kd := network.kd, duration := 1.0,
        low := tuning.low, high := tuning.high, reach := tuning.rate_limit, law := law);
    output := PidnnClip(tuning.output_zero + tuning.output_span * law.drive,
        tuning.output_low, tuning.output_high);

    value := ABS(tuning.output_span) / tuning.pv_span;
    kp := network.kp * value;
    ki := network.ki * value * 1000.0 / UDINT_TO_REAL(tuning.period_ms);
    kd := network.kd * value * 0.001 * UDINT_TO_REAL(tuning.period_ms);
END_IF;
END_FUNCTION_BLOCK
