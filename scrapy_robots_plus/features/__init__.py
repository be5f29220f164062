"""What only some users need. Each plugs into the core, and is loaded only when it is used."""
