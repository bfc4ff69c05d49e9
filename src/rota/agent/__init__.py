"""The node daemon: it starts and watches work, and reports what the machine has."""
