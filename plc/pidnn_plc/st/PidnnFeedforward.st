(* One step of the learned feedforward from one measured load:

       move = delay(prompt * fast + (steady - prompt) * lag(fast)),  fast = filter(change)

   It acts on changes alone. So a signal that leaves the range it was learned in, or goes wild,
   leaves the output where it is, and the feedback takes over without a bump. *)
FUNCTION_BLOCK PidnnFeedforward
VAR_INPUT
    reading : REAL;     (* signal units *)
    acts : BOOL;        (* FALSE while nobody steers, or the starting gains run *)
    pv : REAL;          (* where the loop works, as a fraction of the span *)
END_VAR
VAR_IN_OUT
    term : PidnnLoadTerm;
END_VAR
VAR_OUTPUT
    change : REAL;      (* of the drive, in this step *)
END_VAR
VAR CONSTANT
    RANGE_END : REAL := 1.05;   (* a transmitter that reads beyond this has failed *)
    FOLLOWED : REAL := 0.1;     (* past the known range, as shares of it: followed to here *)
    STRAY : REAL := 0.35;       (* and bad from here *)
    LEAST_BEND : REAL := 0.002; (* second differences: the usual one is taken as at least this *)
    WILD : REAL := 4.0;         (* times the usual *)
    ROUGHEST : REAL := 1.7;     (* of what is wild: so a step alone is not *)
    STEEPEST : REAL := 4.0;     (* times its gain at mid-range *)
END_VAR
VAR
    dead_time : PidnnDelay;
    signal : REAL;
    last_signal : REAL;
    last_change : REAL;
    bend : REAL;
    usual_bend : REAL;
    seen : REAL;
    lost_for : REAL := 1.0E9;
    used : REAL;
    unfiltered : REAL;
    unlagged : REAL;
    total : REAL;
    given : REAL;
    good : BOOL;
    width : REAL;
    value : REAL;
    most : REAL;
    fast : REAL;
END_VAR
IF term.gain = 0.0 THEN     (* there is no such load *)
    RETURN;
END_IF;
signal := (SEL(ABS(reading) <= 1.0E9, 1.0E9, reading) - term.middle) * term.gain;
width := term.high - term.low;
good := (ABS(signal) <= RANGE_END) AND (signal >= term.low - STRAY * width)
    AND (signal <= term.high + STRAY * width);
IF good THEN
    value := SEL(seen > 0.0, 0.0, signal - last_signal);
    most := WILD * MAX(usual_bend, LEAST_BEND);
    fast := MIN(ABS(value - last_change), ROUGHEST * most);
    bend := bend + (fast - bend) / 16.0;
    last_signal := signal;
    last_change := value;
    good := bend < most;
    seen := MIN(seen + 1.0, 2000.0);
    IF good OR (seen < 200.0) THEN
        usual_bend := usual_bend + (fast - usual_bend) / seen;
    END_IF;
END_IF;

IF NOT acts THEN    (* what the load does meanwhile is in the output already *)
    lost_for := 1.0E9;
    unfiltered := 0.0;
    unlagged := 0.0;
ELSIF good THEN
    signal := LIMIT(term.low - FOLLOWED * width, signal, term.high + FOLLOWED * width);
    IF lost_for <= term.patience THEN
        value := (1.0 + term.curve * (signal + used)) * EXP(term.by_pv * (pv - term.middle_pv));
        unfiltered := unfiltered + LIMIT(0.0, value, STEEPEST) * (signal - used);
    END_IF;
    used := signal;
    lost_for := 0.0;
ELSE
    lost_for := lost_for + 1.0;
END_IF;
fast := term.fast_share * unfiltered;
value := term.slow_share * (unlagged + fast);
unfiltered := unfiltered - fast;
unlagged := unlagged + fast - value;
total := total + term.prompt * fast + (term.steady - term.prompt) * value;

dead_time(value := total, delay := term.delay, spacing := term.spacing);
change := dead_time.late - given;
given := dead_time.late;
END_FUNCTION_BLOCK
