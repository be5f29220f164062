"""When a request may go: each host's turn, its waiting requests, its pauses and its quota."""
