(* What is believed of the pv: its range, its noise, and lone wild readings.

   An input module repeats its value until it has converted the next. So a reading is a value that
   differs from the last, or one that has stood for "refresh". A wild reading waits for the next
   one. If that agrees with it, the jump was real. From a noisy sensor the very same value is the
   same conversion, so a wild one must also stand for two periods. *)
FUNCTION_BLOCK PidnnSensor
VAR_INPUT
    pv : REAL;          (* pv units *)
    pv_fault : BOOL;
    duration : REAL;    (* time since the last call *)
    refresh : REAL;     (* time within which the input has a new reading *)
    period : REAL := 1.0;   (* time between the loop's steps *)
    ticks : REAL := 1.0;    (* periods since the last call; above 1 when steps were missed *)
    kick : REAL;        (* the drive's first answer to a jump of a whole span *)
END_VAR
VAR_IN_OUT
    basis : PidnnBasis;
    law : PidnnLaw;
END_VAR
VAR_OUTPUT
    value : REAL;       (* to control on: a pv that has walked out of range counts as its end *)
    reading : REAL;     (* the last that was believed, in range or not *)
    bad : BOOL;
    blind : BOOL;       (* bad, or a wild reading waits and the last one is too old to stand in *)
    over_range : BOOL;
    spikes : UDINT;     (* lone wild readings since power-up *)
END_VAR
VAR CONSTANT
    NO_VALUE : REAL := -1.0E30;
    RANGE_SLACK : REAL := 0.05;     (* transmitters read a little past their range *)
    MAX_WALK : REAL := 0.2;         (* a plant leaves its range in smaller steps than this *)
    NOISE_FLOOR : REAL := 5.0E-5;   (* a quantised pv can stand quite still *)
    DEVIATIONS : REAL := 5.0;       (* that noise alone does not reach *)
    MAX_GAP : REAL := 5.0;          (* readings; after more, the last says nothing about this one *)
    HARMLESS_KICK : REAL := 0.03;   (* of the output: a jump that moves it less is not delayed *)
    LEAST_SPIKE : REAL := 0.005;    (* bounds on that jump, whatever the gains *)
    MOST_SPIKE : REAL := 0.05;
    USUAL_CHANGES : REAL := 2.5;    (* times the largest recent change *)
    CHANGE_MEMORY : REAL := 30.0;   (* readings *)
    PLANT_GAIN : REAL := 3.0;       (* few plants answer the output with more in one time_scale *)
    FIRST_CHANGE : REAL := 0.1;     (* the largest change is taken as that, for so many readings: *)
    FIRST_READINGS : INT := 10;
END_VAR
VAR
    started : BOOL;
    known : BOOL;
    newest : REAL;
    before : REAL;
    age : REAL;
    missed : REAL;      (* bad readings in a row *)
    change : REAL;
    last_change : REAL;
    largest_change : REAL;
    changes_seen : INT;
    noise : REAL;
    last_drive : REAL;
    away : REAL;        (* the drive's distance from its recent mean *)
    stirred : REAL;     (* and the largest of late *)
    fading : REAL;
    usual : REAL;
    wild : BOOL;
    confirmed : BOOL;
    held_back : REAL;   (* the jump that waits *)
    held_for : INT;
END_VAR
newest := NO_VALUE;
IF (ABS(pv) <= 1.0E9) AND NOT pv_fault THEN
    newest := (pv - basis.pv_zero) / MAX(basis.pv_span, 1.0E-12);
END_IF;
age := age + duration;
IF NOT started THEN
    last_drive := law.drive;
    law.noise_band := DEVIATIONS * NOISE_FLOOR;
    started := TRUE;
ELSIF newest = before THEN
    IF (age < refresh) OR ((held_for > 0) AND (noise > NOISE_FLOOR) AND (age < 2.0 * period)) THEN
        RETURN;
    END_IF;
END_IF;
before := newest;

(* A pv that answers a move of the output may change fast, and long after the move. *)
fading := MIN(age / MAX(basis.time_scale, 1.0E-6), 1.0);
age := 0.0;
away := away * (1.0 - fading) + (law.drive - last_drive) / MAX(basis.drive_span, 1.0E-12);
last_drive := law.drive;
stirred := MAX(ABS(away), stirred * (1.0 - fading));

change := SEL(known, 0.0, newest - reading);
usual := LIMIT(LEAST_SPIKE, HARMLESS_KICK * basis.drive_span / MAX(kick, 1.0E-12), MOST_SPIKE);
IF changes_seen < FIRST_READINGS THEN
    usual := USUAL_CHANGES * FIRST_CHANGE;
END_IF;
usual := MAX(usual, MAX(USUAL_CHANGES * largest_change, 1.5 * law.noise_band))
    + PLANT_GAIN * stirred * fading / MAX(ticks, 1.0);
wild := ABS(change) > MIN(ticks + missed, MAX_GAP) * usual;

bad := NOT PidnnWithin(newest, -RANGE_SLACK, 1.0 + RANGE_SLACK);
IF bad AND known THEN   (* unless it walks there *)
    bad := ABS(change) > SEL(ABS(change) > MIN(ticks, MAX_GAP) * usual, MAX_WALK, RANGE_SLACK);
END_IF;
blind := bad;
IF bad THEN
    missed := missed + ticks;
    over_range := FALSE;
    RETURN;
END_IF;

confirmed := wild AND (change * held_back > 0.0);
IF (held_back <> 0.0) AND NOT confirmed THEN
    spikes := spikes + 1;
END_IF;
IF wild AND NOT confirmed AND (held_for < 2) THEN   (* so that nothing can blind the loop *)
    held_for := held_for + 1;
    held_back := change;
    IF (missed > 0.0) OR (ticks > MAX_GAP) THEN
        missed := 1.0;
        blind := TRUE;
        over_range := FALSE;
        RETURN;
    END_IF;
ELSE
    IF known AND (missed = 0.0) AND (ticks <= MAX_GAP) THEN
        (* |second difference| averages 1.95 deviations. Clipped, it takes no move for noise. *)
        noise := noise + 0.01 * (MIN(ABS(change - last_change) / 1.95, law.noise_band) - noise);
        law.noise_band := DEVIATIONS * MAX(noise, NOISE_FLOOR);
        largest_change := MAX(ABS(change), largest_change * (1.0 - 1.0 / CHANGE_MEMORY));
        last_change := change;
        changes_seen := MIN(changes_seen + 1, FIRST_READINGS);
    END_IF;
    held_for := 0;
    held_back := 0.0;
    missed := 0.0;
    reading := newest;
    known := TRUE;
END_IF;
value := LIMIT(-RANGE_SLACK, reading, 1.0 + RANGE_SLACK);
over_range := value <> reading;
END_FUNCTION_BLOCK
