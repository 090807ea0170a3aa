(* The first half of a PID step: filter the pv, and find the terms

       e - e1,   e * duration,   -(slope - slope1)

   The slope is the pv's, so a setpoint step gives no derivative kick. The first step after
   law.primed was cleared has its integral term alone. *)
FUNCTION_BLOCK PidnnMeasure
VAR_INPUT
    setpoint : REAL;    (* a fraction of the span *)
    pv : REAL;          (* likewise *)
    duration : REAL;    (* since the last step, in the basis's unit of time *)
    pv_lag : REAL;      (* filter on the pv, in that unit *)
    slope_lag : REAL;   (* further filter on its slope *)
    deadband : REAL;    (* a fraction of the span *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR CONSTANT
    KICK_MEMORY : REAL := 3.0;  (* ti: an error that lasts longer is the load's, whatever made it *)
    SAME_SETPOINT : REAL := 0.04;
END_VAR
VAR
    span : REAL;
    slope_change : REAL;
    error : REAL;
    fading : REAL;
END_VAR
IF NOT law.primed THEN
    law.pv := pv;
    law.slope := 0.0;
    law.drive_change := 0.0;
END_IF;
span := MAX(duration, 1.0E-6);
(* After an overload the error is far above the noise, and a late pv would overshoot. *)
law.pv_change := span / (span + SEL(law.recovering, MAX(pv_lag, 0.0), 0.0)) * (pv - law.pv);
law.pv := law.pv + law.pv_change;
slope_change := span / (span + MAX(slope_lag, 0.0)) * (law.pv_change / span - law.slope);
law.slope := law.slope + slope_change;

error := setpoint - law.pv;
error := error - LIMIT(-deadband, error, deadband);
law.terms[1] := SEL(law.primed, 0.0, error - law.error);
law.terms[2] := error * duration;
law.terms[3] := -slope_change;
law.error := error;

law.steady_suits := law.has_steady
    AND ((ABS(setpoint - law.steady_setpoint) <= SAME_SETPOINT) OR (law.steady_setpoint < -1.0E9));
IF law.primed THEN
    law.setpoint_error := law.setpoint_error + (setpoint - law.setpoint);
ELSIF law.parked AND NOT law.steady_suits THEN  (* PidnnRecovery gives it a setpoint's kick *)
    law.setpoint_error := error;
ELSE    (* a gap in the steps does not turn a load's error into a setpoint's *)
    law.setpoint_error := LIMIT(MIN(error, 0.0), law.setpoint_error, MAX(error, 0.0));
END_IF;
law.setpoint := setpoint;
fading := span * basis.start_ki;
fading := fading / MAX(fading + KICK_MEMORY * basis.start_kp, 1.0E-30);
law.setpoint_error := LIMIT(MIN(error, 0.0), law.setpoint_error - law.setpoint_error * fading,
    MAX(error, 0.0));
law.first_step := NOT law.primed;
law.primed := TRUE;
END_FUNCTION_BLOCK
