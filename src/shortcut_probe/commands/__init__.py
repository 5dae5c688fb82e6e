"""One module for each subcommand of `shortcut-probe`, with `add_arguments` and `run`."""
