(* The setpoint filter, with a lead on the output. A copy of the model is driven to the setpoint
   with no noise, and its moves are added to the demand. The feedback holds the pv to that copy,
   after the dead time. It uses only the room that is left inside the output's limits.

   A change that leaves the learned range is a plain step, on the starting gains. *)
FUNCTION_BLOCK PidnnSetpointFilter
VAR_INPUT
    target : REAL;      (* a fraction of the span *)
    acts : BOOL;        (* FALSE while nobody steers, or the starting gains run *)
END_VAR
VAR_IN_OUT
    tuning : PidnnTuning;
    law : PidnnLaw;
END_VAR
VAR_OUTPUT
    setpoint : REAL;    (* for the feedback *)
    moving : BOOL;
    boost : REAL;       (* the drive beyond what would hold the copy where it is *)
    refused : BOOL;     (* a plain step is under way *)
    strays : BOOL;      (* the plant is far from doing what the copy does *)
END_VAR
VAR CONSTANT
    EXCURSION : REAL := 0.02;
    STEP_OVER : REAL := 0.002;
    ROUGH : REAL := 5.0E-4;     (* noise from which a setpoint is smoothed over a response time *)
    OVERRUN : REAL := 1.15;     (* a well-tuned PID's move, over the change of steady output *)
    OWN_SHARE : REAL := 0.85;   (* of the allowed move; the rest is the feedback's *)
    BRAKING_POWER : REAL := 0.6;
    MODEL_SLACK : REAL := 0.7;  (* of the move; 1.6 times the model's gain stays inside it *)
    DEADLINE : REAL := 8.0;     (* times the time scale, whatever the model says *)
END_VAR
VAR
    here : PidnnCurves;
    there : PidnnCurves;
    dead_time : PidnnDelay;
    last_target : REAL;
    last_change : REAL;
    noise : REAL;       (* of the setpoint *)
    level : REAL;       (* the setpoint without it *)
    slope : REAL;
    ramped : REAL;      (* how far it has come at that slope *)
    ahead : REAL;
    slack : REAL;       (* of the error, beside what the move itself may bring *)
    aim : REAL;
    planned : REAL;
    pv : REAL;          (* the copy's *)
    origin : REAL;      (* pv - origin is what the delay line holds, so that no move restarts it *)
    surplus : REAL;
    opening : REAL;
    first_opening : REAL;
    allowance : REAL;
    approach : REAL;
    size : REAL;
    shift : REAL;
    age : REAL;
    rested : REAL;
    strayed_for : DINT;
    value : REAL;
    pace : REAL;
    change : REAL;
END_VAR
(* ---- Where the setpoint is going: a ramp has two changes that agree, and a step has one ---- *)
change := SEL(acts, 0.0, target - last_target);
last_target := target;
noise := noise + (MIN(ABS(change - last_change) / 1.95, 5.0 * noise + 2.5E-4) - noise) / 30.0;
value := target - level - slope;
IF acts AND (noise > 1.0E-4) AND (ABS(value) < 5.0 * noise) THEN
    pace := 1.0 / (1.0 + tuning.basis.response * MIN(noise / ROUGH, 1.0));
    level := level + slope + pace * value;
    slope := slope + pace * pace * pace / 4.0 * value;
ELSE
    level := target;
    slope := LIMIT(MIN(last_change, 0.0), change, MAX(last_change, 0.0));
END_IF;
last_change := change;
ramped := SEL(slope * ramped < 0.0, ramped + slope, slope);
ramped := SEL(slope = 0.0, ramped, 0.0);

setpoint := setpoint + shift;
law.pv := law.pv + shift;   (* the pv filter lags only what the copy did not foresee *)
shift := 0.0;
strays := FALSE;
IF NOT (acts AND tuning.model.follows AND (MIN(target, setpoint) >= tuning.known_low)
    AND (MAX(target, setpoint) <= tuning.known_high)) THEN
    law.demand := law.demand - boost;
    boost := 0.0;
    moving := FALSE;
    refused := acts AND tuning.model.follows AND (refused OR (target <> setpoint));
    setpoint := target;
    aim := target;
    RETURN;
END_IF;
IF refused AND (ABS(law.setpoint_error) < STEP_OVER) THEN
    refused := FALSE;
    law.slope := 0.0;   (* unfiltered noise, which would be a kick under the learned Kd *)
END_IF;

(* A few clicks are no ramp, so it looks ahead by at most half of what has come so far. *)
value := tuning.model.anticipation
    * (tuning.model.delay + tuning.model.valve_lag + approach + 1.0);
ahead := MIN(ABS(slope) * value, 0.5 * ABS(ramped));
value := LIMIT(0.0, level + SEL(slope < 0.0, ahead, -ahead), 1.0);
IF NOT (moving OR (value <> aim)) THEN
    dead_time(value := dead_time.value);    (* it fills with where the last move ended *)
    RETURN;
ELSIF NOT moving THEN
    pv := setpoint;
    origin := pv - dead_time.value;
END_IF;
here(pv := pv, model := tuning.model);
IF NOT moving THEN
    moving := TRUE;
    opening := here.balance;
    surplus := 0.0;
    size := 0.0;
    slack := ABS(law.error) + 2.0 * EXCURSION;
    planned := -1.0;
END_IF;
IF value <> aim THEN
    change := MAX(MAX(ABS(value - aim), ABS(value - setpoint)), STEP_OVER);
    aim := value;
    age := 0.0;
    rested := 0.0;
    there(pv := aim, model := tuning.model);
    IF ABS(aim - planned) >= STEP_OVER THEN
        planned := aim;
        size := MAX(size, ABS(aim - setpoint));
        pace := 0.5 * (here.rate + there.rate);
        approach := tuning.model.approach
            * EXP(tuning.model.stretch * LN(tuning.model.typical_rate / pace));
        (* Any PID gives what it takes to hold the new setpoint, and to keep up with a ramp. *)
        first_opening := here.balance;
        value := ABS(there.balance - here.balance);
        pace := value + MIN(ABS(slope), ABS(ramped) / (1.0 + tuning.basis.response)) / pace;
        value := OVERRUN * value;
        change := tuning.model.kick * change;
        allowance := MAX(tuning.model.boost * OWN_SHARE
            * MAX(SQRT(change * change + value * value), pace), 1.1 * pace);
    END_IF;
END_IF;

(* ---- Invert the model, so that what is left of the distance shrinks as a second-order lag ---- *)
value := there.distance - here.distance + MIN(tuning.model.lead, 0.0) * tuning.model.lag * surplus;
pace := SQRT(2.0 * BRAKING_POWER * tuning.model.reach * ABS(value));    (* it must stop in time *)
value := LIMIT(-pace, value / (1.0 + approach), pace);
change := MAX(tuning.model.lead, 0.0);
pace := surplus + change * (opening - here.balance - surplus);
pace := pace + (value - pace) / (1.0 + tuning.model.braking * approach);
value := here.balance + surplus
    + (pace - surplus) * (1.0 + tuning.model.lag) / (1.0 + change * tuning.model.lag);
value := LIMIT(first_opening - allowance, value, first_opening + allowance) - opening;
change := LIMIT(MAX(tuning.basis.low, law.drive - tuning.model.reach) - law.demand, value,
    MIN(tuning.basis.high, law.drive + tuning.model.reach) - law.demand);
law.demand := law.demand + change;
opening := opening + change;
(* Time does not count while the output is doing all it can for a pv that is still short. *)
age := SEL((value - change) * (aim - law.pv) > 0.0, age + 1.0, age);

boost := opening - here.balance;
surplus := surplus + (boost - surplus) / (1.0 + tuning.model.lag);
pace := here.rate * (surplus + tuning.model.lead * (boost - surplus));
pv := LIMIT(-1.0, pv + pace, 2.0);
dead_time(value := pv - origin, delay := tuning.model.delay, spacing := tuning.model.spacing);
shift := (dead_time.late + origin - setpoint) / (1.0 + tuning.model.valve_lag);
law.setpoint := setpoint;   (* so that the law does not count the copy's moves as steps *)

value := 0.001 * size + 1.0E-6;
rested := SEL(ABS(pv - aim) + ABS(pace) + ABS(change) <= value, 0.0, rested + 1.0);
IF ((rested > tuning.model.delay + tuning.model.spacing) AND (ABS(setpoint - aim) <= value))
    OR (age > DEADLINE * tuning.basis.time_scale) THEN
    moving := FALSE;
    boost := 0.0;
    shift := aim - setpoint;
END_IF;
strayed_for := SEL((size > EXCURSION)
    AND (ABS(law.error) > MODEL_SLACK * size + slack + law.noise_band),
    0, MIN(strayed_for + 1, 3));
(* Three in a row, so that a spike does not count. *)
strays := strayed_for = 3;
END_FUNCTION_BLOCK
