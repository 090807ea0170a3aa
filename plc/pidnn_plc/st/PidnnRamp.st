(* Moves a value towards a target, by at most "reach" in a call. *)
FUNCTION_BLOCK PidnnRamp
VAR_INPUT
    start : REAL;
    target : REAL;
    reach : REAL;
END_VAR
VAR_OUTPUT
    value : REAL;
END_VAR
VAR
    change : REAL;
    residue : REAL;     (* moves too small to change a 32-bit value yet *)
END_VAR

IF ABS(target - start) <= reach THEN
    value := target;
    residue := 0.0;
ELSE
    change := PidnnClip(target - start, -reach, reach) + residue;
    value := start + change;
    residue := change - (value - start);
END_IF;
END_FUNCTION_BLOCK
