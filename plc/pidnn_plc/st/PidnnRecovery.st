(* The way back from an overload, a stop or a power cut. Call it between PidnnMeasure and
   PidnnDrive.

   An integral that has worked against a load which is now gone carries the pv past its setpoint.
   So when the pv turns round at the output's limit, the law goes back to the drive that held the
   setpoint before, with proportional action alone:

       drive = steady + gain * (error - a little)

   It ends at the setpoint, or as soon as the pv slows down: some load is then still there.
   A steady drive that held another setpoint is not used. *)
FUNCTION_BLOCK PidnnRecovery
VAR_INPUT
    kp : REAL;          (* of this step: drive for a whole span of error *)
    duration : REAL;    (* as given to PidnnMeasure *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR CONSTANT
    STAGE_READY : INT := 0;
    STAGE_OVERLOADED : INT := 1;
    STAGE_RECOVERING : INT := 2;
    STAGE_SPENT : INT := 3;

    EXCURSION : REAL := 0.02;   (* a larger error is an upset *)
    TURNED : REAL := 0.1;       (* of the worst error: the pv has come back by more than a ripple *)
    GENTLE : REAL := 0.6;       (* of kp, so that dead time cannot carry the pv past the setpoint *)
    SHORT_BY : REAL := 0.15;    (* of the first error, for the same reason *)
    SLOWEST : REAL := 2.0;      (* ti: an error that shrinks more slowly needs the integral *)
END_VAR
VAR
    stage : INT;
    limit_age : REAL;
    peak : REAL;        (* the signed error at its worst *)
    expected : REAL;    (* a larger error means that the load is still there *)
    last_kp : REAL;
    size : REAL;
    error : REAL;       (* positive on the side of the peak *)
    at_limit : BOOL;
    resumes : BOOL;
    turns : BOOL;
    lead : REAL;        (* of the drive that it starts from, over the steady one *)
END_VAR
size := ABS(law.error);
error := SEL(peak > 0.0, -law.error, law.error);
IF law.first_step THEN
    stage := STAGE_READY;
END_IF;
IF NOT law.parked THEN
    last_kp := kp;
ELSIF last_kp = 0.0 THEN
    last_kp := basis.start_kp;
END_IF;

resumes := law.parked AND law.steady_suits AND (size > EXCURSION);
turns := FALSE;
IF resumes THEN
    law.setpoint_error := 0.0;
    lead := 0.0;
ELSIF law.parked THEN
    law.demand := SEL(law.steady_suits, law.demand + last_kp * law.error, law.steady);
    limit_age := 0.0;
ELSIF stage = STAGE_SPENT THEN
    stage := SEL(error < EXCURSION, STAGE_SPENT, STAGE_READY);
ELSIF (stage <> STAGE_RECOVERING) AND law.steady_suits AND (basis.start_ki > 0.0) THEN
    (* It is an overload if the error has not shrunk when full output has had time to act. *)
    at_limit := SEL(law.error > 0.0, law.drive <= basis.low, law.drive >= basis.high);
    IF at_limit AND (size > 2.0 * ABS(law.setpoint_error))
        AND (size > EXCURSION + 2.0 * law.noise_band) THEN
        IF ((limit_age = 0.0) AND (stage = STAGE_READY)) OR (size > ABS(peak)) THEN
            peak := law.error;
        END_IF;
        limit_age := limit_age + duration;
        IF (limit_age > basis.response) AND (size > ABS(peak) - law.noise_band) THEN
            stage := STAGE_OVERLOADED;
        ELSIF (stage = STAGE_READY) AND (limit_age > 2.0 * basis.response) THEN
            limit_age := 0.0;   (* the pv came part of the way back, and may stall there *)
        END_IF;
    ELSE
        limit_age := 0.0;
    END_IF;
    IF (stage = STAGE_OVERLOADED)
        AND (error < ABS(peak) * (1.0 - TURNED) - 2.0 * law.noise_band) THEN
        turns := (error > EXCURSION) AND (ABS(law.setpoint_error) < error / 2.0);
        lead := SEL(law.error > 0.0, basis.low, basis.high) - law.steady;
        stage := STAGE_READY;
    END_IF;
END_IF;

IF law.overloaded THEN
    law.overloaded := FALSE;
    stage := STAGE_OVERLOADED;
    peak := law.error;
ELSIF resumes OR turns THEN    (* both need an error above EXCURSION, so it may divide *)
    law.recovery_gain := MAX(GENTLE * MIN(last_kp, basis.start_kp),
        lead / ((1.0 - SHORT_BY) * law.error));
    law.demand := law.steady + law.recovery_gain * (1.0 - SHORT_BY) * law.error;
    stage := STAGE_RECOVERING;
    peak := law.error;
    error := size;
    expected := size * (1.0 + 2.0 * TURNED) + law.noise_band;
END_IF;
IF (stage = STAGE_RECOVERING) AND NOT turns THEN
    expected := expected
        * (1.0 - MIN(basis.start_ki / MAX(basis.start_kp, 1.0E-12) * duration / SLOWEST, 1.0));
    expected := MIN(expected, error + TURNED * ABS(peak) + law.noise_band);
    IF (error > 0.0) AND (error < expected) THEN
        law.demand := law.demand + law.recovery_gain * law.terms[1];
    ELSE
        stage := STAGE_SPENT;   (* once for each upset, or a lasting load would make it cycle *)
    END_IF;
END_IF;
law.recovering := stage = STAGE_RECOVERING;
law.parked := FALSE;
last_kp := kp;
END_FUNCTION_BLOCK
