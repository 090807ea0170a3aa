(* A PID whose gains come from a learned network, with no PC. Call it in every scan: it makes
   one step in each of the tuning's periods.

   A bad pv holds the output, and after hold_time latches the safe output until reset or manual.
   Every return from those to auto is bumpless. If the loop rings, the starting gains take over.
   If a heater's sensor comes loose, the power is cut. *)
FUNCTION_BLOCK PidnnController
VAR_INPUT
    elapsed_ms : UDINT;     (* since the last call: see PidnnScanTime *)
    setpoint : REAL;        (* pv units *)
    pv : REAL;              (* pv units *)
    pv_fault : BOOL;        (* from the input's own diagnosis *)
    sensor_ms : UDINT := 2000;  (* longer than the input takes to bring a new reading *)
    running : BOOL := TRUE; (* while FALSE, nothing winds up, learns or trips *)
    signal1 : REAL;         (* the measured signals that the gains depend on, in their units *)
    signal2 : REAL;
    load1 : REAL;           (* and those that are fed forward, as in tuning.loads *)
    load2 : REAL;
    load3 : REAL;
    load4 : REAL;
    feedforward : REAL;     (* output units *)
    manual : BOOL;
    manual_output : REAL;   (* output units; also where the output starts in the first call *)
    reset : BOOL;           (* its rising edge clears a trip or a retreat *)
    start_tripped : BOOL;   (* in the first call: "tripped" as it was retained *)
    start_steady : REAL := -1.0E30; (* output units: likewise "steady_output" *)
    start_at_setpoint : REAL := -1.0E30;    (* output units: likewise "output_at_setpoint" *)
    start_setpoint : REAL := -1.0E30;   (* a fraction of the span: likewise "steady_setpoint" *)
    learn : BOOL;           (* the per-sample rule. It can raise the gains until the loop
                               rings, which ends it: use it only while you watch. *)
END_VAR
VAR_IN_OUT
    tuning : PidnnTuning;   (* the rule changes its weights: retain it to keep them *)
END_VAR
VAR_OUTPUT
    output : REAL;
    unboosted : REAL;       (* copy it to manual_output outside manual *)
    steady_output : REAL := -1.0E30;    (* that value until there is one *)
    output_at_setpoint : REAL := -1.0E30;   (* with it: what lately held the setpoint *)
    steady_setpoint : REAL := -1.0E30;      (* that setpoint, as a fraction of the span *)
    kp : REAL;              (* output units per pv unit *)
    ki : REAL;              (* kp / ti, with ti in s *)
    kd : REAL;              (* kp * td *)
    bad_pv : BOOL;
    over_range : BOOL;      (* the pv has walked out of its range *)
    power_cut : BOOL;       (* it stayed below it, or the sensor seems to be loose *)
    retreated : BOOL;       (* the starting gains run, since the loop rang or became noisy *)
    retreats : UDINT;       (* since power-up *)
    spikes : UDINT;         (* lone wild readings that were left out *)
    tripped : BOOL;
    ready : BOOL;           (* FALSE, at the first output, until a valid tuning is loaded *)
END_VAR
VAR
    law : PidnnLaw;
    sensor : PidnnSensor;
    park : PidnnPark;
    loose : PidnnLooseSensor;
    filter : PidnnSetpointFilter;
    retreat : PidnnRetreat;
    feed1 : PidnnFeedforward;
    feed2 : PidnnFeedforward;
    feed3 : PidnnFeedforward;
    feed4 : PidnnFeedforward;
    measure : PidnnMeasure;
    network : PidnnGainNetwork;
    recovery : PidnnRecovery;
    drive : PidnnDrive;
    steady : PidnnSteady;
    follow : PidnnFollow;
    limiter : PidnnRamp;
    started : BOOL;
    has_target : BOOL;
    was_reset : BOOL;
    waited_ms : UDINT;
    bad_for : REAL;
    ticks : REAL;           (* periods since the last step *)
    period : REAL;          (* s *)
    safe_output : REAL;
    kick : REAL;            (* the drive's first answer to a jump of a whole span *)
    target : REAL;
    learned : BOOL;         (* the learned gains are in charge *)
    cautious : BOOL;        (* the starting gains are *)
    coasts : BOOL;
    second_pair : BOOL;
    resets : BOOL;          (* a reset waits for the next step *)
    wired : REAL;           (* the feedforward input, as drive *)
    fed : REAL;
    value : REAL;
    scaled1 : REAL;
    scaled2 : REAL;
END_VAR
tripped := tripped AND NOT (manual OR (reset AND NOT was_reset));
resets := resets OR (reset AND NOT was_reset);
was_reset := reset;
ready := tuning.loaded AND (tuning.period_ms > 0) AND (tuning.basis.pv_span > 1.0E-12)
    AND (ABS(tuning.basis.output_span) > 1.0E-12);
IF NOT ready THEN
    output := tuning.basis.first_output;
    unboosted := output;
    started := FALSE;
    RETURN;
END_IF;

IF NOT started THEN
    tripped := (tripped OR start_tripped) AND NOT manual;
    output := tuning.basis.first_output;
    IF PidnnWithin(manual_output, -1.0E9, 1.0E9) AND (manual_output <> output) THEN
        output := PidnnClip(manual_output, tuning.output_low, tuning.output_high);
    END_IF;
    safe_output := output;
    law.has_steady := PidnnWithin(start_steady, -1.0E9, 1.0E9);
    IF law.has_steady THEN
        safe_output := PidnnClip(start_steady, tuning.output_low, tuning.output_high);
        law.needed := (safe_output - tuning.basis.output_zero) / tuning.basis.output_span;
        value := PidnnClip(SEL(PidnnWithin(start_at_setpoint, -1.0E9, 1.0E9), start_steady,
            start_at_setpoint), tuning.output_low, tuning.output_high);
        law.steady := (value - tuning.basis.output_zero) / tuning.basis.output_span;
        law.steady_setpoint := PidnnClip(start_setpoint, -1.0E30, 1.0E9);
    END_IF;
    safe_output := PidnnClip(safe_output, tuning.basis.safe_low, tuning.basis.safe_high);
    waited_ms := tuning.period_ms;
ELSE
    waited_ms := waited_ms + elapsed_ms;
END_IF;
(* An operator does not wait for the next step. *)
IF manual AND (ABS(manual_output) <= 1.0E9) THEN
    value := UDINT_TO_REAL(MIN(elapsed_ms, tuning.period_ms)) / UDINT_TO_REAL(tuning.period_ms);
    limiter(start := output, target := manual_output,
        reach := tuning.rate_limit * ABS(tuning.basis.output_span) * value);
    output := PidnnClip(limiter.value, tuning.output_low, tuning.output_high);
END_IF;
IF manual OR NOT started THEN
    follow(output := output, basis := tuning.basis, law := law);
    unboosted := output;
END_IF;
started := TRUE;
IF waited_ms < tuning.period_ms THEN
    RETURN;
END_IF;

period := 0.001 * UDINT_TO_REAL(tuning.period_ms);
ticks := UDINT_TO_REAL(waited_ms / tuning.period_ms);
waited_ms := waited_ms MOD tuning.period_ms;
sensor(pv := pv, pv_fault := pv_fault, duration := ticks, ticks := ticks,
    refresh := UDINT_TO_REAL(sensor_ms) / UDINT_TO_REAL(tuning.period_ms), kick := kick,
    basis := tuning.basis, law := law);
bad_pv := sensor.bad;
over_range := sensor.over_range;
spikes := sensor.spikes;
bad_for := SEL(bad_pv AND running, 0.0, bad_for + ticks);
tripped := tripped OR ((bad_for > tuning.basis.hold_time) AND NOT manual);
(* Missed steps are skipped, and after a long gap the last step says nothing about this one. *)
IF sensor.blind OR (ticks > 5.0) THEN
    law.primed := FALSE;
END_IF;

(* An input that is not a number keeps its last value. *)
IF ABS(setpoint) <= 1.0E9 THEN
    target := LIMIT(0.0, (setpoint - tuning.basis.pv_zero) / tuning.basis.pv_span, 1.0);
    has_target := TRUE;
ELSIF NOT (has_target OR bad_pv) THEN   (* until there is a setpoint, stay where the pv is *)
    target := sensor.value;
    has_target := TRUE;
END_IF;
learned := law.primed AND NOT retreated;
(* A setpoint change goes on through a gap in the pv. The output then only gives less heat, or
   more cooling: a boost must end even when the sensor fails. *)
coasts := filter.moving AND (sensor.blind OR (coasts AND NOT law.primed)) AND running
    AND (ticks <= 5.0) AND NOT (manual OR tripped);
filter(target := target, acts := learned OR coasts, tuning := tuning, law := law);
IF coasts AND sensor.blind THEN
    law.drive := LIMIT(MAX(law.drive - tuning.rate_limit, tuning.basis.low), law.demand, law.drive);
END_IF;
cautious := retreated OR filter.refused;

fed := 0.0;
IF ABS(feedforward) <= 1.0E9 THEN
    value := LIMIT(-10.0, feedforward / tuning.basis.output_span, 10.0);
    fed := value - wired;
    wired := value;
END_IF;
IF tuning.load_count > 0 THEN
    (* With more than two loads, each pair acts in every second step, to keep the scan short. *)
    second_pair := (tuning.load_count > 2) AND NOT second_pair;
    value := LIMIT(tuning.known_low, target, tuning.known_high);
    IF NOT second_pair THEN
        feed1(reading := load1, acts := learned, pv := value, term := tuning.loads[1]);
        feed2(reading := load2, acts := learned, pv := value, term := tuning.loads[2]);
        fed := fed + feed1.change + feed2.change;
    ELSE
        feed3(reading := load3, acts := learned, pv := value, term := tuning.loads[3]);
        feed4(reading := load4, acts := learned, pv := value, term := tuning.loads[4]);
        fed := fed + feed3.change + feed4.change;
    END_IF;
END_IF;
law.feedforward := law.feedforward + fed;
IF law.primed THEN
    law.demand := law.demand + fed;
END_IF;
IF ABS(signal1) <= 1.0E9 THEN
    scaled1 := LIMIT(-1.0, (signal1 - tuning.signal_middle[1]) * tuning.signal_scale[1], 1.0);
END_IF;
IF ABS(signal2) <= 1.0E9 THEN
    scaled2 := LIMIT(-1.0, (signal2 - tuning.signal_middle[2]) * tuning.signal_scale[2], 1.0);
END_IF;

loose(steered := running AND NOT (manual OR tripped OR resets), blind := sensor.blind,
    reading := sensor.reading, setpoint := target, deadband := tuning.deadband,
    off_drive := SEL(tuning.basis.safe_low = tuning.basis.safe_high, tuning.basis.unheated,
        (tuning.basis.safe_low - tuning.basis.output_zero) / tuning.basis.output_span),
    basis := tuning.basis, law := law);
park(doubted := loose.cut, doubted_drive := loose.drive,
    automatic := NOT (manual OR tripped), running := running, reading := sensor.reading,
    too_high := SEL(sensor.blind, sensor.value - target, 0.0), safe_output := safe_output,
    duration := 1.0, reach := tuning.rate_limit, basis := tuning.basis, law := law);
power_cut := park.power_cut;
IF tripped THEN
    output := safe_output;
    follow(output := output, basis := tuning.basis, law := law);
ELSIF NOT (sensor.blind OR manual OR park.active) THEN
    measure(setpoint := filter.setpoint, pv := sensor.value, duration := 1.0,
        pv_lag := SEL(cautious, tuning.pv_lag, 0.0),
        slope_lag := SEL(cautious, tuning.slope_lag, tuning.fallback_slope_lag),
        deadband := tuning.deadband, basis := tuning.basis, law := law);
    (* At a limit the gains did not set the output, so there is nothing to learn. *)
    network(signal1 := scaled1, signal2 := scaled2, cautious := cautious,
        learn := learn AND (law.demand = law.drive) AND NOT (law.parked OR cautious),
        may_learn := learn, follows_on := NOT law.first_step, tuning := tuning, law := law);
    recovery(kp := network.kp, duration := 1.0, basis := tuning.basis, law := law);
    drive(kp := network.kp, ki := network.ki, kd := network.kd, duration := 1.0,
        reach := tuning.rate_limit, basis := tuning.basis, law := law);
    retreat(learn := learn, strays := filter.strays, moving := filter.moving, reset := resets,
        tuning := tuning, law := law);
    retreated := retreat.retreated;
    retreats := retreat.retreats;

    kick := network.kp + network.kd / (1.0 + MAX(tuning.slope_lag, 0.0));
    value := ABS(tuning.basis.output_span) / tuning.basis.pv_span;
    kp := network.kp * value;
    ki := network.ki * value / period;
    kd := network.kd * value * period;
END_IF;
resets := FALSE;
IF law.primed OR park.active OR coasts THEN
    output := PidnnClip(tuning.basis.output_zero + tuning.basis.output_span * law.drive,
        tuning.output_low, tuning.output_high);
END_IF;

steady(output := output, duration := 1.0, steered := law.primed, manual := manual,
    latched := tripped, running := running, moved := law.setpoint_error + target - filter.setpoint,
    setpoint := target, reading := sensor.reading, kick := kick,
    extra_kick := MAX(network.kp - tuning.basis.start_kp, 0.0) * law.setpoint_error + filter.boost,
    basis := tuning.basis, law := law);
unboosted := steady.for_manual;
steady_output := SEL(law.has_steady, -1.0E30, steady.value);
output_at_setpoint := tuning.basis.output_zero + tuning.basis.output_span * law.steady;
steady_setpoint := law.steady_setpoint;
IF NOT tripped THEN
    safe_output := LIMIT(tuning.basis.safe_low, steady.value, tuning.basis.safe_high);
END_IF;
END_FUNCTION_BLOCK
