"""Runs the `quorate` command as a child, with functions of this process."""
