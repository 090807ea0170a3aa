(* The second half of a PID step: add gains * terms to the demand, and limit the drive.

   A setpoint's kick is kept past a limit for as long as its error lasts, and not taken back.
   A load's is not kept, so the drive leaves the limit as soon as the pv turns round. The integral
   never adds to either, so nothing winds up. *)
FUNCTION_BLOCK PidnnDrive
VAR_INPUT
    kp : REAL;          (* drive for a whole span of error *)
    ki : REAL;          (* kp / ti *)
    kd : REAL;          (* kp * td *)
    duration : REAL;    (* as given to PidnnMeasure *)
    reach : REAL;       (* the most that the drive may move in this step *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR CONSTANT
    UNWIND : REAL := 2.5;   (* at a limit the integral closes on the drive in ti / UNWIND *)
END_VAR
VAR
    integral_step : REAL;
    relief : REAL;
    increment : REAL;
    before : REAL;
    cause : REAL;
END_VAR
IF NOT law.recovering THEN
    integral_step := ki * law.terms[2];
    relief := UNWIND * (law.demand - law.drive) * ki / MAX(kp, 1.0E-12) * duration;
    integral_step := integral_step
        - LIMIT(MIN(integral_step, 0.0), relief, MAX(integral_step, 0.0));

    increment := kp * law.terms[1] + integral_step + kd * law.terms[3] + law.residue;
    before := law.demand;
    law.demand := before + increment;
    law.residue := increment - (law.demand - before);
END_IF;

before := law.drive;
law.drive := PidnnClip(law.demand, LIMIT(basis.low, before - reach, basis.high),
    LIMIT(basis.low, before + reach, basis.high));
law.drive_change := law.drive - before;
IF law.drive = law.demand THEN
    law.free_feedforward := law.feedforward;
    RETURN;
END_IF;

IF law.recovering THEN
    cause := law.recovery_gain * law.error;
ELSE
    (* As much of a load's kick is kept as stops noise from taking the drive off its limit. *)
    cause := LIMIT(-law.noise_band, law.error - law.setpoint_error, law.noise_band);
    cause := kp * (law.setpoint_error + cause) - kd * law.slope;
END_IF;
cause := cause + law.feedforward - law.free_feedforward;
law.demand := PidnnClip(law.demand, basis.low + MIN(cause, 0.0), basis.high + MAX(cause, 0.0));
END_FUNCTION_BLOCK
