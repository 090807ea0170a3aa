(* Run it once on the real PLC, with no plant connected, as the only call in PLC_PRG:

       PidnnSelfTest();

   Each result is 0 while it waits, 1 for pass and 2 for fail. Watch them online, or run
   pidnn plc self-test, which is also what tests the word order. It uses slot 0's variables. *)
PROGRAM PidnnSelfTest
VAR_INPUT
    allowed_scan_ms : UDINT := 100;     (* at most the period of your quickest loop *)
    power_was_cut : BOOL;               (* set it after you have switched the PLC off and on *)
END_VAR
VAR_OUTPUT
    nan_comparisons : DINT;
    word_order : DINT;
    rounding : DINT;
    retained_memory : DINT;
    functions : DINT;
    controller_block : DINT;
    bridge_block : DINT;
    trainer_block : DINT;
    scan_time : DINT;
    longest_scan_ms : UDINT;    (* with a controller, a bridge and a trainer at work *)
END_VAR
VAR CONSTANT
    STEPS : INT := 60;
    STATE_SELF_TEST : UINT := 10;
    MARK : UDINT := 305419896;  (* 16#12345678 *)
END_VAR
VAR RETAIN
    kept_mark : UDINT;
    kept_value : REAL;
END_VAR
VAR
    count : INT;
    survived : BOOL;
    minus_one : REAL := -1.0;   (* variables, so that the compiler cannot work out the answers *)
    large : REAL := 16777216.0;
    whole : UDINT := 4294967295;
    value : REAL;
    pv : REAL := 40.0;
    bridge_pv : REAL := 40.0;
    clock : PidnnScanTime;
    dice : PidnnRandom;
    limiter : PidnnRamp;
    tuning : PidnnTuning;
    controller : PidnnController;
    settings : PidnnSettings;
    memory : PidnnMemory;
    command : PidnnCommand;
    bridge : PidnnBridge;
    training : PidnnTraining;
    samples : PidnnSamples;
    net : PidnnPerceptron;
    signals : PidnnSignals;
    trainer : PidnnTrainer;
    infer : PidnnInfer;
    receive : PidnnReceive;
    publish : PidnnPublish;
    status : PidnnStatus;
    i : INT;
END_VAR
clock();
count := MIN(count + 1, 10000);
IF count = 1 THEN
    survived := (kept_mark = MARK) AND (kept_value = 1234.5625);
    kept_mark := MARK;
    kept_value := 1234.5625;

    (* A REAL has 24 bits or more, conversions round to the nearest, and counters wrap. *)
    value := large - 1.0;
    whole := whole + 2;
    rounding := SEL((large - value = 1.0) AND (whole = 1) AND (REAL_TO_INT(2.6 * minus_one) = -3)
        AND (REAL_TO_INT(-2.4 * minus_one) = 2) AND (REAL_TO_DINT(value) = 16777215), 2, 1);

    dice(reseed := TRUE, seed := 0.0);
    limiter(start := 1.0, target := 3.0, reach := 0.5);
    functions := SEL(PidnnWithin(PidnnLogistic(minus_one), 0.26893, 0.26895)
        AND PidnnWithin(PidnnLogistic(1000.0 * minus_one), 0.0, 1.0E-20)
        AND PidnnWithin(dice.value, 0.75560, 0.75561) AND (limiter.value = 1.5), 2, 1);

    tuning.period_ms := 1000;
    tuning.basis.pv_span := 100.0;
    tuning.basis.output_span := 100.0;
    tuning.basis.high := 1.0;
    tuning.basis.start_kp := 1.0;
    tuning.basis.start_ki := 0.1;
    tuning.basis.time_scale := 20.0;
    tuning.output_high := 100.0;
    tuning.rate_limit := 1.0;
    tuning.known_high := 1.0;
    tuning.most[1] := 2.0;
    tuning.most[2] := 0.2;
    tuning.hidden[1, 4] := 2.0;
    tuning.output[1, 1] := 1.0;
    tuning.loaded := TRUE;

    settings.authority := 2;
    settings.kp := 1.0;
    settings.ti := 10.0;
    settings.period_ms := 1000;
    settings.timeout_ms := 3000;
    memory.valid := TRUE;
    memory.output := 40.0;
    memory.setpoint := 40.0;

    samples.count := 8;
    FOR i := 1 TO 8 DO
        samples.x[i, 1] := INT_TO_REAL(i);
        samples.y[i, 1] := 2.0 * INT_TO_REAL(i) + 1.0;
    END_FOR;
ELSIF count <= STEPS THEN
    longest_scan_ms := MAX(longest_scan_ms, clock.elapsed_ms);
END_IF;
retained_memory := SEL(survived, SEL(power_was_cut OR (receive.command.request = 1), 0, 2), 1);

(* Both loops answer a setpoint step on a simulated lag. Then a daemon takes the bridge's. *)
IF count <= STEPS THEN
    value := SEL(count > 5, 40.0, 45.0);
    controller(elapsed_ms := 1000, setpoint := value, pv := pv, sensor_ms := 0,
        manual_output := 40.0, tuning := tuning);
    pv := pv + 0.1 * (controller.output - pv);
    IF count = 30 THEN
        command.writer := 7;
        command.request := 2;
        command.output := 55.0;
        command.mirror := -55.0;
        command.setpoint := 45.0;
        command.heartbeat := bridge.status.clock;
    END_IF;
    bridge(elapsed_ms := 1000, setpoint := value, pv := bridge_pv, command := command,
        settings := settings, memory := memory);
    bridge_pv := bridge_pv + 0.1 * (bridge.output - bridge_pv);
END_IF;
IF count = 15 THEN
    controller_block := SEL(ABS(controller.output - 44.9226) < 0.001, 2, 1);
    bridge_block := SEL(ABS(bridge.output - 44.9959) < 0.001, 2, 0);
ELSIF (count = 30) AND (bridge.output <> 55.0) THEN
    bridge_block := 2;
ELSIF (count = 35) AND (bridge_block = 0) THEN
    bridge_block := SEL(bridge.state = 1, 2, 1);    (* the watchdog has handed it back *)
END_IF;

trainer(start := TRUE, seed := 0.5, settings := training, samples := samples, net := net);
IF (trainer_block = 0) AND NOT trainer.busy THEN
    signals.x[1] := 4.5;
    infer(net := net, signals := signals);
    trainer_block := SEL(trainer.done AND (ABS(signals.y[1] - 10.0) < 0.3), 2, 1);
END_IF;

IF count = STEPS THEN
    scan_time := SEL((longest_scan_ms > 0) AND (longest_scan_ms <= allowed_scan_ms), 2, 1);
    (* Last, since a PLC that stops at a NaN has then shown the other results. *)
    nan_comparisons := 2;
ELSIF count = STEPS + 1 THEN
    value := SQRT(minus_one);
    nan_comparisons := SEL(NOT PidnnWithin(value, -1.0E30, 1.0E30)
        AND NOT (ABS(value) <= 1.0E30) AND (PidnnClip(value, 3.0, 4.0) = 3.0), 2, 1);
END_IF;

receive(slot := 0);
IF (receive.command.heartbeat = 65537) AND (word_order <> 1) THEN   (* the same in either order *)
    word_order := SEL((receive.command.writer = MARK)
        AND PidnnWithin(receive.command.output, 1234.567, 1234.568), 2, 1);
END_IF;
status.state := STATE_SELF_TEST;
status.clock := status.clock + clock.elapsed_ms;
status.pv := UDINT_TO_REAL(longest_scan_ms);
status.flags := INT_TO_UINT(count);
(* The results, as the digits of one number. *)
status.accepted := DINT_TO_UDINT(nan_comparisons + 10 * word_order + 100 * rounding)
    + 1000 * DINT_TO_UDINT(retained_memory + 10 * functions + 100 * controller_block)
    + 1000000 * DINT_TO_UDINT(bridge_block + 10 * trainer_block + 100 * scan_time);
publish(slot := 0, status := status);
END_PROGRAM
