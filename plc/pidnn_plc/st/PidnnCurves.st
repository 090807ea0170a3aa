(* The model's curves at one pv. Past their ends the rate stays, and the others go straight on. *)
FUNCTION_BLOCK PidnnCurves
VAR_INPUT
    pv : REAL;
END_VAR
VAR_IN_OUT
    model : PidnnModel;
END_VAR
VAR_OUTPUT
    rate : REAL;
    balance : REAL;
    distance : REAL;
END_VAR
VAR
    above : REAL;
    below : REAL;
    i : INT;
    j : INT;
END_VAR
above := 1.0 + (pv - model.low) * model.density;
i := REAL_TO_INT(LIMIT(1.0, above - 0.5, 16.0));
j := i + 1;
above := above - INT_TO_REAL(i);
below := 1.0 - above;
balance := below * model.balance[i] + above * model.balance[j];
distance := below * model.distance[i] + above * model.distance[j];
above := LIMIT(0.0, above, 1.0);
rate := MAX((1.0 - above) * model.rate[i] + above * model.rate[j], 1.0E-12);
END_FUNCTION_BLOCK
