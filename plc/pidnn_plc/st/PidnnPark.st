(* Sets the drive in place of the law, while the plant is stopped or its power is cut.

   Stopped: the safe output, with more cooling or less heat while the pv is above its setpoint.

   Cut: a pv that stays below its range may come from a sensor that has fallen out, or only from an
   open door. So a heater goes back to its steady power and then off, with a short test pulse now
   and then. Nothing latches: the law takes over again as soon as the pv rises. *)
FUNCTION_BLOCK PidnnPark
VAR_INPUT
    automatic : BOOL;   (* this loop's own law is in charge *)
    running : BOOL;
    reading : REAL;     (* of PidnnSensor: a fraction of the span *)
    too_high : REAL;    (* pv - setpoint, likewise; 0 while the pv is bad *)
    safe_output : REAL; (* output units *)
    doubted : BOOL;     (* PidnnLooseSensor has cut the power *)
    doubted_drive : REAL;
    duration : REAL;    (* time since the last step *)
    reach : REAL;       (* the most that the drive may move in this step *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR_OUTPUT
    active : BOOL;      (* it has set the drive *)
    power_cut : BOOL;
END_VAR
VAR CONSTANT
    RANGE_SLACK : REAL := 0.05;
    ANSWER : REAL := 0.02;      (* a rise that shows the sensor to be in place *)
    (* In multiples of the time scale: *)
    STEADY_FOR : REAL := 3.5;   (* in case a door is closed again *)
    PULSE_AFTER : REAL := 8.0;
    PULSE_FOR : REAL := 0.1;    (* long enough to see, too short to overheat *)
END_VAR
VAR
    lowest : REAL;
    below_for : REAL;
    cut_for : REAL;     (* multiples of the time_scale *)
    drive : REAL;
END_VAR
IF automatic AND running AND (basis.unheated < basis.high) AND (reading < -RANGE_SLACK)
    AND (reading < lowest + ANSWER + law.noise_band) THEN
    lowest := MIN(lowest, reading);
    below_for := below_for + duration;
ELSE
    lowest := reading;
    below_for := 0.0;
END_IF;
power_cut := doubted OR (below_for > basis.hold_time);
active := power_cut OR (automatic AND NOT running);
IF NOT active THEN
    RETURN;
END_IF;

drive := (safe_output - basis.output_zero)
    / SEL(ABS(basis.output_span) > 1.0E-12, 1.0, basis.output_span);
IF below_for > basis.hold_time THEN
    cut_for := (below_for - basis.hold_time) / MAX(basis.time_scale, 1.0E-6);
    IF basis.safe_low < basis.safe_high THEN
        drive := MIN(drive, basis.unheated);
    END_IF;
    IF cut_for > STEADY_FOR + PULSE_AFTER + PULSE_FOR THEN
        below_for := basis.hold_time + STEADY_FOR * basis.time_scale;
    ELSIF cut_for > STEADY_FOR + PULSE_AFTER THEN
        drive := basis.high;
    ELSIF (cut_for < STEADY_FOR) AND law.has_steady THEN
        drive := MIN(law.steady, law.drive);
    END_IF;
ELSIF doubted THEN
    drive := doubted_drive;
ELSE
    IF (basis.safe_low < basis.safe_high) AND NOT law.has_steady THEN
        law.steady := law.drive;    (* or the added cooling would pile up, step upon step *)
        law.has_steady := TRUE;
    END_IF;
    drive := drive - basis.start_kp * PidnnClip(too_high, 0.0, 1.0);
END_IF;
law.drive := PidnnClip(drive, PidnnClip(law.drive - reach, basis.low, basis.high),
    PidnnClip(law.drive + reach, basis.low, basis.high));
law.demand := law.drive;
law.parked := TRUE;
law.primed := FALSE;
END_FUNCTION_BLOCK
