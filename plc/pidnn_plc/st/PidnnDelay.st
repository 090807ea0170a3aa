(* A value as it was so many periods ago. Before the first call it was 0. *)
FUNCTION_BLOCK PidnnDelay
VAR_INPUT
    value : REAL;
    delay : REAL;       (* at most 30 times the spacing *)
    spacing : REAL;     (* whole periods between the points that are kept *)
END_VAR
VAR_OUTPUT
    late : REAL;
END_VAR
VAR
    points : ARRAY[0..31] OF REAL;
    head : INT;
    clock : REAL;
    back : REAL;
    i : INT;
END_VAR
clock := clock + 1.0;
IF clock >= spacing THEN
    clock := 0.0;
    head := (head + 31) MOD 32;
    points[head] := value;
END_IF;
back := LIMIT(0.0, (delay - clock) / MAX(spacing, 1.0), 30.0);
i := REAL_TO_INT(back - 0.499);
back := back - INT_TO_REAL(i);
i := head + i;
late := (1.0 - back) * points[i MOD 32] + back * points[(i + 1) MOD 32];
END_FUNCTION_BLOCK
