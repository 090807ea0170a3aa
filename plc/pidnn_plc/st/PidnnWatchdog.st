(* Decides which commands count, and when the daemon is lost.

   The daemon's heartbeat is the PLC's own clock, as the daemon read it in that control tick. So
   the age of the data behind each command is known here. A command that was delayed on the wire,
   finished by a daemon that had been suspended, or retained through a reboot is too old.

   The first writer with a good command owns the slot until it lets go or times out. *)
FUNCTION_BLOCK PidnnWatchdog
VAR_INPUT
    command : PidnnCommand;
    clock : UDINT;          (* ms *)
    timeout_ms : UDINT;
    authority : INT;        (* as in PidnnSettings *)
END_VAR
VAR_OUTPUT
    owner : UDINT;          (* the writer in command; 0 for none *)
    accepted : BOOL;        (* this scan brought a good command *)
    stamp : UDINT;          (* the heartbeat of the last good one *)
    intruder : BOOL;        (* another writer was refused within the last time-out *)
    malformed : BOOL;       (* the last new command was torn, overwritten or not a number *)
END_VAR
VAR CONSTANT
    REQUEST_RELEASE : UDINT := 0;
    REQUEST_GAINS : UDINT := 1;
    REQUEST_LATCHED : UDINT := 4;
END_VAR
VAR
    started : BOOL;
    seen : UDINT;
    intruded_at : UDINT;
END_VAR
accepted := FALSE;
IF (clock - stamp >= timeout_ms) OR (authority < 1)
    OR ((command.writer = owner) AND (command.request = REQUEST_RELEASE)) THEN
    owner := 0;
END_IF;
IF clock - intruded_at >= timeout_ms THEN
    intruder := FALSE;
END_IF;

(* Whatever the registers hold at power-up is not news. *)
IF started AND (command.heartbeat <> seen) THEN
    IF (owner <> 0) AND (command.writer <> owner) THEN
        intruder := TRUE;
        intruded_at := clock;
    ELSIF (clock - command.heartbeat < timeout_ms) AND (command.request <> REQUEST_RELEASE) THEN
        malformed := (command.writer = 0) OR (command.request > REQUEST_LATCHED)
            OR NOT (PidnnWithin(command.output, -1.0E9, 1.0E9)
                AND PidnnWithin(command.setpoint, -1.0E9, 1.0E9)
                AND PidnnWithin(-command.mirror, command.output, command.output));
        accepted := NOT malformed
            AND ((authority >= 2) OR ((authority = 1) AND (command.request = REQUEST_GAINS)));
    END_IF;
END_IF;
started := TRUE;
seen := command.heartbeat;

IF accepted THEN
    owner := command.writer;
    stamp := command.heartbeat;
END_IF;
END_FUNCTION_BLOCK
