"""The programs that the self-check runs. Each prints what it did, as facts."""
