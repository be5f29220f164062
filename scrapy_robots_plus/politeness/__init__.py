"""The engine: what a request may do now. It has no I/O and no clock of its own."""
