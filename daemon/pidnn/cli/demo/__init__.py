"""`pidnn demo`: a simulated PLC, the daemon and its dashboards, together."""
