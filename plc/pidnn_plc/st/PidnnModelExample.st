(* The PIDNN with its own plant model, all on the PLC. PidnnTrainer fits a small network, the NNI,
   to the loop's live samples, and its slope is the dy/du of the per-sample rule.

       change of the pv in a sample = NNI(pv, output one sample before, output now)

   It starts from RDM weights, and stops at a mean squared error of 0.01, with the largest change
   counted as 1. Until then the rule is off. The loop needs a few setpoint changes meanwhile.
   It needs OSCAT's basic library for RDM. Use it only while you watch. *)
PROGRAM PidnnModelExample
VAR_INPUT
    setpoint : REAL;        (* pv units *)
    pv : REAL;
    pv_fault : BOOL;
    manual : BOOL;
    manual_output : REAL;   (* output units; also where the output starts *)
    reset : BOOL;           (* ends a trip or a retreat *)
    learning_rate : REAL := 15.0;   (* far above the sign's, since a true dy/du is far below 1 *)
END_VAR
VAR_OUTPUT
    output : REAL;
    sensitivity : REAL;     (* the pv's move in one period for a unit of drive; 0 with no model *)
    fits : DINT;            (* models that have reached the goal *)
END_VAR
VAR CONSTANT
    SAMPLES_WANTED : INT := 40;
    NUDGE : REAL := 0.02;   (* of the drive *)
END_VAR
VAR
    tuning : PidnnTuning;   (* fill it in your copy, as the exported PidnnRun program does *)
    scan_time : PidnnScanTime;
    controller : PidnnController;
    settings : PidnnTraining;
    samples : PidnnSamples;
    net : PidnnPerceptron;
    signals : PidnnSignals;
    trainer : PidnnTrainer;
    infer : PidnnInfer;
    length : REAL;          (* of a sample, in periods: the plant's dead time and lags *)
    sampled_ms : UDINT;
    sum : REAL;             (* of the drive over this sample, times ms *)
    drive : REAL;
    last_drive : REAL;
    level : REAL;
    last_level : REAL;
    in_a_row : INT;         (* samples with nothing amiss *)
    largest : REAL;         (* change among the samples *)
    unit_change : REAL;     (* that the network's output of 1 stands for *)
    trains : BOOL;
    row : INT;
    value : REAL;
END_VAR
scan_time();
controller(elapsed_ms := scan_time.elapsed_ms, setpoint := setpoint, pv := pv,
    pv_fault := pv_fault, manual := manual, manual_output := manual_output, reset := reset,
    learn := sensitivity > 0.0, tuning := tuning);
output := controller.output;
IF controller.bad_pv OR NOT controller.ready THEN
    in_a_row := 0;
    RETURN;
END_IF;

(* ---- Train, a little in each scan ---- *)
IF (samples.count = SAMPLES_WANTED) AND NOT trains THEN
    FOR row := 1 TO SAMPLES_WANTED DO
        samples.y[row, 1] := samples.y[row, 1] / largest;
    END_FOR;
    trains := TRUE;
END_IF;
settings.hidden1 := 4;
settings.max_epochs := 200;
trainer(start := trains, seed := RDM(0.5), settings := settings, samples := samples, net := net);
IF trains AND NOT trainer.busy THEN
    IF trainer.done THEN
        unit_change := largest;
        fits := fits + 1;
    END_IF;
    trains := FALSE;
    samples.count := 0;
    largest := 0.0;
END_IF;

(* ---- Sample ---- *)
length := PidnnClip(tuning.basis.response, 1.0, 1000.0);
sampled_ms := sampled_ms + scan_time.elapsed_ms;
sum := sum + UDINT_TO_REAL(scan_time.elapsed_ms)
    * (output - tuning.basis.output_zero) / tuning.basis.output_span;
IF UDINT_TO_REAL(sampled_ms) < length * UDINT_TO_REAL(tuning.period_ms) THEN
    RETURN;
END_IF;
drive := sum / UDINT_TO_REAL(sampled_ms);
level := (pv - tuning.basis.pv_zero) / tuning.basis.pv_span;
sum := 0.0;
sampled_ms := 0;
(* A loop at rest teaches nothing, and would fill the set with its noise. *)
IF (in_a_row >= 2) AND NOT trains
    AND (ABS(level - last_level) > MAX(tuning.error_band, 0.003)) THEN
    samples.inputs := 3;
    samples.count := samples.count + 1;
    samples.x[samples.count, 1] := last_level;
    samples.x[samples.count, 2] := last_drive;
    samples.x[samples.count, 3] := drive;
    samples.y[samples.count, 1] := level - last_level;
    largest := MAX(largest, ABS(level - last_level));
END_IF;
in_a_row := MIN(in_a_row + 1, 2);
last_level := level;
last_drive := drive;

(* ---- dy/du, where the loop now works ---- *)
signals.x[1] := level;
signals.x[2] := drive;
signals.x[3] := drive;
infer(net := net, signals := signals);
value := signals.y[1];
signals.x[2] := drive + NUDGE;
signals.x[3] := drive + NUDGE;
infer(net := net, signals := signals);
(* More drive raises the pv. A model that says otherwise is wrong, and turns the rule off. *)
sensitivity := SEL(infer.valid, 0.0,
    PidnnClip((signals.y[1] - value) / NUDGE * unit_change / length, 0.0, 1.0));
tuning.sensitivity := sensitivity;
tuning.learning_rate := learning_rate;
tuning.quotient := FALSE;
END_PROGRAM
