(* Goes back to the starting gains when the loop rings, when it strays far from its model, when a
   load signal is false, or when its sensor has become far noisier. Call it after PidnnDrive.

   Ringing is a third half cycle that has not died down, or a sixth if they are small. It may
   have been a load's, so the learned gains are tried again after a calm time, which grows four
   times with each retreat. Weights that the per-sample rule has moved are not. *)
FUNCTION_BLOCK PidnnRetreat
VAR_INPUT
    learn : BOOL;
    strays : BOOL;      (* of PidnnSetpointFilter *)
    moving : BOOL;      (* likewise *)
    reset : BOOL;       (* ends a retreat *)
END_VAR
VAR_IN_OUT
    tuning : PidnnTuning;
    law : PidnnLaw;
END_VAR
VAR_OUTPUT
    retreated : BOOL;
    retreats : UDINT;   (* since power-up *)
END_VAR
VAR CONSTANT
    EXCURSION : REAL := 0.02;
    NOISE_KNOWN : REAL := 300.0;    (* periods after power-up; until then it reads too low *)
    MOST_STROKES : DINT := 6;       (* of the output in a row, each over half its range *)
    MOST_UNDONE : REAL := 0.7;      (* a feedforward that is twice too strong has 0.5 *)
    FIRST_WAIT : REAL := 30.0;      (* times ring_time *)
    LONGEST_WAIT : REAL := 8.0E6;   (* periods; a REAL counts no further *)
END_VAR
VAR
    swing : REAL;       (* the signed peak of the error's present half cycle *)
    last_swing : REAL;
    older_swing : REAL;
    swing_age : REAL;
    last_swing_age : REAL;
    swing_drive : REAL; (* summed over the half cycle *)
    last_swing_drive : REAL;
    mean_drive : REAL;  (* over the last whole cycle *)
    swings : DINT;      (* half cycles in a row that did not die down *)
    heading : REAL := 1.0;  (* of the output's present stroke *)
    turn : REAL;            (* the furthest that it has gone *)
    travel : REAL;
    stroke_age : REAL;
    strokes : DINT;
    fed : REAL;             (* the recent moves of the feedforward *)
    fed_back : REAL;        (* and of the feedback *)
    last_fed : REAL;
    share : REAL;
    power : REAL;
    undone : REAL;
    misled : BOOL;
    age : REAL;
    band : REAL;
    size : REAL;
    sustained : REAL;   (* the least peak that is not dying down *)
    rings : BOOL;
    noisier : BOOL;
    has_learned : BOOL;
    calm_for : REAL;
    wait : REAL;
END_VAR
IF law.first_step THEN  (* what the pv did while nobody steered it is no ringing *)
    swings := 0;
END_IF;
has_learned := has_learned OR learn;
swing_age := MIN(swing_age + 1.0, LONGEST_WAIT);
swing_drive := swing_drive + law.drive - law.feedforward;
age := MIN(age + 1.0, NOISE_KNOWN);
band := MAX(law.noise_band, SEL(age < NOISE_KNOWN, tuning.error_band, EXCURSION));
size := ABS(law.error);
rings := FALSE;
IF size >= band THEN
    IF law.error * swing <= 0.0 THEN
        swings := SEL(swing_age < tuning.ring_time, 0,
            SEL(ABS(swing) > sustained, 1, MIN(swings + 1, 100)));
        mean_drive := (swing_drive + last_swing_drive) / (swing_age + last_swing_age);
        last_swing_age := swing_age;
        last_swing_drive := swing_drive;
        older_swing := SEL(swings > 1, 0.0, last_swing);
        last_swing := ABS(swing);
        sustained := MAX(older_swing / 2.0, last_swing / 3.0);
        swing := 0.0;
        swing_age := 0.0;
        swing_drive := 0.0;
    END_IF;
    IF size > ABS(swing) THEN
        swing := law.error;
    END_IF;
    rings := (swings >= SEL(size > EXCURSION + band, 5, 2)) AND (size > sustained);
END_IF;
(* A cycle between the limits can be so lopsided that the error never changes sign. *)
stroke_age := stroke_age + 1.0;
travel := heading * (law.drive - law.feedforward - turn);
IF travel > 0.0 THEN
    turn := law.drive - law.feedforward;
ELSIF travel < -0.5 * (tuning.basis.high - tuning.basis.low) THEN
    strokes := SEL((stroke_age < tuning.ring_time) AND NOT moving, 0, strokes + 1);
    rings := rings OR (strokes >= MOST_STROKES);
    heading := -heading;
    turn := law.drive - law.feedforward;
    stroke_age := 0.0;
END_IF;
(* A false load signal moves the feedforward, and the feedback then undoes those moves. *)
IF moving OR (tuning.load_count = 0) OR (law.demand <> law.drive) THEN
    fed := 0.0;
    fed_back := 0.0;
ELSE
    share := 1.0 / (1.0 + 2.0 * tuning.ring_time);
    fed := (1.0 - share) * fed + law.feedforward - last_fed;
    fed_back := (1.0 - share) * fed_back + law.drive_change - law.feedforward + last_fed;
    power := power + 0.5 * share * (fed * fed - power);
    undone := undone - 0.5 * share * (fed * fed_back + undone);
    misled := (power > EXCURSION * EXCURSION) AND (undone > MOST_UNDONE * power) AND (size > band);
END_IF;
last_fed := law.feedforward;
noisier := (tuning.most_noise_band > 0.0) AND (law.noise_band > tuning.most_noise_band);

calm_for := SEL(rings OR noisier, MIN(calm_for + 1.0, LONGEST_WAIT), 0.0);
IF retreated THEN
    IF reset OR ((calm_for >= wait) AND NOT has_learned) THEN
        retreated := FALSE;
        has_learned := FALSE;
        swings := 0;
        strokes := 0;
        power := 0.0;
        undone := 0.0;
        wait := SEL(reset, wait, 0.0);
        law.slope := 0.0;   (* unfiltered noise, which would be a kick under the learned Kd *)
    END_IF;
ELSIF rings OR noisier OR strays OR misled THEN
    retreated := TRUE;
    retreats := retreats + 1;
    misled := FALSE;
    wait := MIN(MAX(4.0 * wait, FIRST_WAIT * tuning.ring_time), LONGEST_WAIT);
    law.slope := 0.0;
    IF rings AND (swings > 1) THEN  (* slower gains would be long in undoing what these did *)
        law.demand := mean_drive + law.feedforward + tuning.fallback[1] * law.error;
    END_IF;
END_IF;
END_FUNCTION_BLOCK
