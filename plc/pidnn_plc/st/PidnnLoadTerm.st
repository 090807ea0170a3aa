(* The learned feedforward from one measured load. The signal runs from -1 to 1 over its range,
   and times count the block's calls. *)
TYPE PidnnLoadTerm :
STRUCT
    middle : REAL;      (* signal units: signal = (reading - middle) * gain *)
    gain : REAL;
    low : REAL;         (* the range in which the signal has been seen *)
    high : REAL;
    steady : REAL;      (* drive for a unit of the signal, in the end *)
    prompt : REAL;      (* and at first *)
    fast_share : REAL;  (* 1 / (1 + the filter's time) *)
    slow_share : REAL;  (* 1 / (1 + the lag from prompt to steady) *)
    spacing : REAL := 1.0;  (* periods between the delay line's 32 points *)
    delay : REAL;
    patience : REAL;    (* periods of a bad signal, after which the feedback has answered it *)
    curve : REAL;       (* times the signal's square *)
    by_pv : REAL;       (* the slope of the gains' logarithm, *)
    middle_pv : REAL;   (* from this pv *)
END_STRUCT;
END_TYPE
