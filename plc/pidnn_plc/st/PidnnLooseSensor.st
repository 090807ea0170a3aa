(* Finds a temperature sensor that has come loose, but still reads within its range.

   A pv that falls far under full heat may mean that, or only an overload. So the power is cut
   back to its steady value. If the pv then falls faster, the heat was doing good, and control
   goes on. If not, the heater goes off, with a short test pulse now and then. Nothing latches:
   control goes on as soon as the pv answers. Call it once in each period. *)
FUNCTION_BLOCK PidnnLooseSensor
VAR_INPUT
    steered : BOOL;     (* in auto, with the plant running *)
    blind : BOOL;       (* this step has no pv *)
    reading : REAL;     (* of PidnnSensor: a fraction of the span *)
    setpoint : REAL;    (* likewise *)
    deadband : REAL;
    off_drive : REAL;   (* of a heater that is off *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR_OUTPUT
    cut : BOOL;
    drive : REAL;       (* while it is cut *)
END_VAR
VAR CONSTANT
    EXCURSION : REAL := 0.02;
    FAR : REAL := 0.25;         (* pv lost under full heat; less is an ordinary overload *)
    NEAR_LIMIT : REAL := 0.05;  (* noise takes the drive this far off its limit *)
    PULSE_ANSWER : REAL := 0.002;
    NO_DOUBT : REAL := -1.0E30;
    (* In multiples of the time scale: *)
    PV_LAG : REAL := 0.1;
    OFF_LIMIT : REAL := 0.1;    (* a derivative's noise may keep the drive off its limit so long *)
    TEST : REAL := 2.0;         (* a cut shows its effect within this *)
    STEADY_FOR : REAL := 3.5;   (* in case a door is closed again *)
    PULSE : REAL := 0.1;        (* long enough to see, too short to overheat *)
    FIRST_PULSE : REAL := 4.0;
    RAREST_PULSE : REAL := 32.0;
    LONG_PULSE_AFTER : REAL := 512.0;   (* pulses grow, since a valve may be slow *)
    MOST_DUTY : REAL := 0.008;          (* so they become rarer too *)
END_VAR
VAR
    started : BOOL;
    pushes : BOOL;      (* the output works against a low pv *)
    pv : REAL;          (* filtered *)
    push_pv : REAL;     (* when that began *)
    push_drive : REAL;
    lost : REAL;        (* of the pv, since then *)
    worst : REAL;
    tested : REAL;      (* what was lost at the last cut *)
    trusted_pv : REAL := -1.0E30;   (* the sensor is in doubt until it reads above this *)
    band : REAL;
    age : REAL;         (* at the limit, or in the cut *)
    off_limit_for : REAL;
    mark : REAL;
    mark_age : REAL;
    trend : REAL;       (* pv lost in each period *)
    due : BOOL;
    cuts : BOOL;
    cut_drive : REAL;
    cut_trend : REAL;
    pulse_at : REAL;
    pulse_left : REAL;
    pulse_age : REAL;
    pulse_lost : REAL;
    pulse_trend : REAL;
    span : REAL;
END_VAR
span := MAX(basis.time_scale, 10.0);
drive := cut_drive;
IF NOT blind THEN
    pv := SEL(started, reading, pv + (reading - pv) / (PV_LAG * span));
    started := TRUE;
END_IF;
IF pv > trusted_pv THEN
    trusted_pv := NO_DOUBT;
END_IF;
IF NOT steered OR (basis.unheated >= basis.high)
    OR (setpoint - reading < SEL(cut, EXCURSION + deadband, 0.0)) THEN
    pushes := FALSE;
    cut := FALSE;
    RETURN;
ELSIF blind THEN
    RETURN;
ELSIF NOT pushes THEN
    pushes := TRUE;
    push_pv := pv;
    push_drive := law.drive - law.drive_change;
    worst := 0.0;
    tested := 0.0;
    age := 0.0;
END_IF;

lost := push_pv - pv;
worst := MAX(worst, lost);
band := EXCURSION + law.noise_band;
off_limit_for := SEL(cut OR (basis.high - law.drive < NEAR_LIMIT), off_limit_for + 1.0, 0.0);
age := SEL(off_limit_for <= MIN(age, OFF_LIMIT * span), 0.0, age + 1.0);
due := age - mark_age >= span / 2.0;
IF due THEN
    trend := (lost - mark) / (age - mark_age);
END_IF;
IF due OR (age <= 1.0) THEN
    mark := lost;
    mark_age := age;
END_IF;

cuts := FALSE;
IF NOT cut THEN
    cuts := due AND (age >= span) AND (((lost > worst - band) AND (lost > FAR)
        AND ((tested <= FAR) OR (lost > tested + FAR)))
        OR ((trusted_pv > NO_DOUBT) AND (-trend * span < band)));
    IF cuts THEN
        trusted_pv := SEL(trusted_pv > NO_DOUBT, pv + lost / 2.0, trusted_pv);
        cut_drive := MIN(SEL(law.has_steady, push_drive, law.steady), law.drive);
    END_IF;
ELSE
    pulse_age := pulse_age + 1.0;
    IF (age <= TEST * span) AND (lost > tested + cut_trend * age + band) THEN
        cut := FALSE;
        trusted_pv := NO_DOUBT;
        tested := MAX(lost, tested);
    ELSIF (lost < worst - band) OR (trusted_pv = NO_DOUBT) THEN
        cut := FALSE;
    ELSIF (pulse_age <= TEST * span) AND (lost < pulse_lost + MIN(pulse_trend, 0.0) * pulse_age
        - PULSE_ANSWER - law.noise_band / 2.0) THEN
        cut := FALSE;
        tested := lost;
    ELSIF (age > STEADY_FOR * span) AND (off_drive < cut_drive) THEN
        cuts := TRUE;
        cut_drive := off_drive;
    END_IF;
    IF NOT cut THEN     (* the power was needed, or may be: give it back as it was *)
        age := 0.0;
        law.parked := FALSE;
        law.overloaded := TRUE;
        law.demand := basis.high;
    END_IF;
END_IF;

IF cuts THEN
    cut := TRUE;
    cut_trend := trend;
    tested := lost;
    worst := lost;
    age := 0.0;
    pulse_at := FIRST_PULSE * span;
    pulse_left := 0.0;
    pulse_age := 1.0E9;
ELSIF cut AND (age >= pulse_at) THEN
    pulse_left := MIN(age / LONG_PULSE_AFTER, span);
    pulse_at := pulse_at + MAX(MIN(pulse_at, RAREST_PULSE * span), pulse_left / MOST_DUTY);
    pulse_left := MAX(MAX(pulse_left, PULSE * span), 2.0);
    pulse_age := 0.0;
    pulse_trend := trend;
    pulse_lost := lost;
ELSIF pulse_left > 0.0 THEN     (* a pulse is counted by its heat, since a valve may be slow *)
    pulse_left := pulse_left
        - MAX(1.0 - (basis.high - law.drive) / MAX(basis.high - cut_drive, 0.1), 0.0);
END_IF;
drive := SEL(pulse_left > 0.5, cut_drive, basis.high);
END_FUNCTION_BLOCK
