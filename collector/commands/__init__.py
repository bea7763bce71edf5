"""The subcommands and their shared code. Each subcommand's `main` takes the arguments and returns the exit code."""
