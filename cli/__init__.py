"""The `outrider` command, a file per subcommand."""
