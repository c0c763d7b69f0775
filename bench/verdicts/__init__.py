"""The scoreboard: plants faults in jobs, and counts how often the verdict names them."""
