"""The two ways in which the harness's own work fails."""


class Unavailable(Exception):
    """Something did not answer as it should, which may pass."""


class Halted(Exception):
    """The test cannot go on."""
