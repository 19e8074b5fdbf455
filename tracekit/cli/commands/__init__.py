"""One module per command. Each is found by being here."""
