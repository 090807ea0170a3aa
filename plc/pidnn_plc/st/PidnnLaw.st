(* What the incremental PID law remembers. "Drive" is the output, turned so that more of it
   always raises the pv. *)
TYPE PidnnLaw :
STRUCT
    primed : BOOL;      (* the fields continue from the last step; clear it for a bumpless start *)
    first_step : BOOL;  (* this step did not *)
    parked : BOOL;      (* PidnnPark set the last drive *)
    setpoint : REAL;
    pv : REAL;          (* filtered *)
    pv_change : REAL;
    slope : REAL;
    overloaded : BOOL;  (* a cut of the power has just shown it *)
    noise_band : REAL;  (* a change of the pv that noise alone does not reach *)
    error : REAL;
    setpoint_error : REAL;          (* the part of it that a change of setpoint made *)
    terms : ARRAY[1..3] OF REAL;    (* what Kp, Ki and Kd multiply *)
    drive : REAL;
    drive_change : REAL;
    demand : REAL;      (* the drive before its limits *)
    residue : REAL;     (* increments too small to change a 32-bit demand yet *)
    feedforward : REAL;
    free_feedforward : REAL;        (* as it was when the drive was last inside its limits *)
    steady : REAL;      (* the drive that lately held the setpoint *)
    has_steady : BOOL;
    steady_setpoint : REAL := -1.0E30;  (* that setpoint; this value stands for any *)
    steady_suits : BOOL;    (* there is a steady drive, and it is for about the present setpoint *)
    needed : REAL := 1.0E30;    (* the drive when it was last steered, with no noise or boost *)
    recovering : BOOL;  (* PidnnRecovery sets the demand *)
    recovery_gain : REAL;
END_STRUCT;
END_TYPE
