(* A loop's settings and its gain network, as pidnn plc export writes them for a learned loop.

   Inside, the pv and the drive are fractions of their spans, and time counts in periods. Gains
   are in the order Kp, Ki, Kd. The network's inputs are the three terms of the law, the pv, and
   two measured signals. *)
TYPE PidnnTuning :
STRUCT
    loaded : BOOL;
    edition : UDINT;        (* a checksum of the export that filled it *)
    period_ms : UDINT;
    basis : PidnnBasis;
    output_low : REAL;      (* output units *)
    output_high : REAL;
    signal_middle : ARRAY[1..2] OF REAL;
    signal_scale : ARRAY[1..2] OF REAL;
    rate_limit : REAL;
    deadband : REAL;
    pv_lag : REAL;
    slope_lag : REAL;
    known_low : REAL;       (* outside this pv range the fallback gains take over *)
    known_high : REAL;
    model : PidnnModel;
    load_count : INT;
    loads : ARRAY[1..4] OF PidnnLoadTerm;
    ring_time : REAL;       (* a slower half cycle is a load's; 0 turns the watch off *)
    error_band : REAL;      (* and so is a smaller error *)
    most_noise_band : REAL; (* that the learned gains suit; 0 for any *)
    fallback_slope_lag : REAL;
    fallback : ARRAY[1..3] OF REAL;
    least : ARRAY[1..3] OF REAL;
    most : ARRAY[1..3] OF REAL;
    hidden : ARRAY[1..8, 1..7] OF REAL;     (* a row for each unit, with its bias last *)
    output : ARRAY[1..3, 1..9] OF REAL;

    (* The per-sample rule *)
    learning_rate : REAL;
    momentum : REAL;
    sensitivity : REAL := 1.0;      (* dy/du; 1 is the known sign *)
    quotient : BOOL;                (* take dy/du from the last step's changes instead *)
END_STRUCT;
END_TYPE
