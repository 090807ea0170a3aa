(* The gains for one step:  K = least + (most - least) * O,  with O = logistic(W3 tanh(W2 x)).

   With "learn", the per-sample rule first descends e^2 / 2 through the step before, whose terms
   c and outputs O are still here:

       d3 = e * dy/du * c * (most - least) * O * (1 - O)
       d2 = (1 - h^2) * (d3 through the output weights from before the update)
       dw = rate * delta * input + momentum * previous dw *)
FUNCTION_BLOCK PidnnGainNetwork
VAR_INPUT
    signal1 : REAL;     (* -1 to 1 *)
    signal2 : REAL;
    cautious : BOOL;    (* give the fallback gains *)
    learn : BOOL;
    may_learn : BOOL;   (* in the next call, so the inputs are kept *)
    follows_on : BOOL;  (* the last call was for the step just before this one *)
END_VAR
VAR_IN_OUT
    tuning : PidnnTuning;
    law : PidnnLaw;     (* after PidnnMeasure *)
END_VAR
VAR_OUTPUT
    kp : REAL;
    ki : REAL;
    kd : REAL;
END_VAR
VAR CONSTANT
    FADE : REAL := 0.05;            (* pv distance over which learned gains give way *)
    MAX_QUOTIENT : REAL := 10.0;    (* an output that hardly moved makes the quotient noise *)
END_VAR
VAR
    inputs : ARRAY[1..7] OF REAL;   (* both end in the 1 that the bias multiplies *)
    activity : ARRAY[1..9] OF REAL;
    shares : ARRAY[1..3] OF REAL;
    gains : ARRAY[1..3] OF REAL;
    deltas : ARRAY[1..3] OF REAL;
    hidden_change : ARRAY[1..8, 1..7] OF REAL;
    output_change : ARRAY[1..3, 1..9] OF REAL;
    remembers : BOOL;               (* the inputs of the last call *)
    share : REAL;
    x1 : REAL;
    x2 : REAL;
    x3 : REAL;
    unit : INT;
    i : INT;
    total : REAL;
    sensitivity : REAL;
    caution : REAL;
END_VAR
IF learn THEN
    IF NOT (follows_on AND remembers) THEN
        sensitivity := 0.0;
    ELSIF NOT tuning.quotient THEN
        sensitivity := tuning.sensitivity;
    ELSIF ABS(law.drive_change) < 1.0E-30 THEN
        sensitivity := 0.0;
    ELSE
        sensitivity := PidnnClip(law.pv_change / law.drive_change, -MAX_QUOTIENT, MAX_QUOTIENT);
    END_IF;
    FOR i := 1 TO 3 DO
        deltas[i] := law.error * sensitivity * inputs[i]
            * (tuning.most[i] - tuning.least[i]) * shares[i] * (1.0 - shares[i]);
    END_FOR;
    FOR unit := 1 TO 8 DO
        total := 0.0;
        FOR i := 1 TO 3 DO
            total := total + deltas[i] * tuning.output[i, unit];
        END_FOR;
        total := tuning.learning_rate * (1.0 - activity[unit] * activity[unit]) * total;
        FOR i := 1 TO 7 DO
            hidden_change[unit, i] := total * inputs[i] + tuning.momentum * hidden_change[unit, i];
            tuning.hidden[unit, i] := tuning.hidden[unit, i] + hidden_change[unit, i];
        END_FOR;
    END_FOR;
    FOR i := 1 TO 3 DO
        total := tuning.learning_rate * deltas[i];
        FOR unit := 1 TO 9 DO
            output_change[i, unit] := total * activity[unit]
                + tuning.momentum * output_change[i, unit];
            tuning.output[i, unit] := tuning.output[i, unit] + output_change[i, unit];
        END_FOR;
    END_FOR;
END_IF;

(* The sums are written out, which saves a third of the operations. *)
x1 := law.terms[1];
x2 := law.terms[2];
x3 := law.terms[3];
FOR unit := 1 TO 8 DO
    total := tuning.hidden[unit, 1] * x1 + tuning.hidden[unit, 2] * x2 + tuning.hidden[unit, 3] * x3
        + tuning.hidden[unit, 4] * law.pv + tuning.hidden[unit, 5] * signal1
        + tuning.hidden[unit, 6] * signal2 + tuning.hidden[unit, 7];
    activity[unit] := 2.0 / (1.0 + EXP(MIN(-2.0 * total, 60.0))) - 1.0;    (* tanh *)
END_FOR;
IF may_learn THEN
    inputs[1] := x1;
    inputs[2] := x2;
    inputs[3] := x3;
    inputs[4] := law.pv;
    inputs[5] := signal1;
    inputs[6] := signal2;
    inputs[7] := 1.0;
    activity[9] := 1.0;
END_IF;
remembers := may_learn;

caution := SEL(cautious,
    LIMIT(0.0, MAX(tuning.known_low - law.pv, law.pv - tuning.known_high) / FADE, 1.0), 1.0);
FOR i := 1 TO 3 DO
    total := tuning.output[i, 1] * activity[1] + tuning.output[i, 2] * activity[2]
        + tuning.output[i, 3] * activity[3] + tuning.output[i, 4] * activity[4]
        + tuning.output[i, 5] * activity[5] + tuning.output[i, 6] * activity[6]
        + tuning.output[i, 7] * activity[7] + tuning.output[i, 8] * activity[8]
        + tuning.output[i, 9];
    share := 1.0 / (1.0 + EXP(MIN(-total, 60.0)));
    shares[i] := share;
    total := MAX(0.0, tuning.least[i] * (1.0 - share) + tuning.most[i] * share);
    gains[i] := total + caution * (MAX(tuning.least[i], tuning.fallback[i]) - total);
END_FOR;
kp := gains[1];
ki := gains[2];
kd := gains[3];
END_FUNCTION_BLOCK
