(* A plain model of the plant, through which setpoint changes go. Times are in periods.

       surplus' = (drive - balance(pv) - surplus) / lag
       pv'      = rate(pv) * (surplus + lead * (drive - balance(pv) - surplus)) *)
TYPE PidnnModel :
STRUCT
    follows : BOOL;     (* FALSE makes each change a plain step *)
    low : REAL;         (* the pv at the curves' first point *)
    density : REAL;     (* points for a unit of pv *)
    rate : ARRAY[1..17] OF REAL;        (* of the pv, for a unit of surplus *)
    balance : ARRAY[1..17] OF REAL;     (* the drive that holds it still *)
    distance : ARRAY[1..17] OF REAL;    (* the integral of 1 / rate *)
    lag : REAL;
    lead : REAL;        (* negative for an inverse response *)
    valve_lag : REAL;
    delay : REAL;
    spacing : REAL := 1.0;      (* between the delay line's 32 points *)
    reach : REAL;       (* the most that the valve can move in a period *)
    approach : REAL;    (* the time constant of a change, where the rate is typical *)
    typical_rate : REAL;
    stretch : REAL;     (* exponent by which a slower plant lengthens it *)
    braking : REAL;     (* how slowly it changes speed, as a share of that *)
    anticipation : REAL;    (* the share of its lag on a ramp that it makes up *)
    boost : REAL;       (* its largest move, over a well-tuned PID's *)
    kick : REAL;        (* that PID's, for a unit step *)
END_STRUCT;
END_TYPE
