"""Keeps, beside the logs, what explains a failure."""

import json
from contextlib import suppress

import web
from fleet import PASSING_ERRORS, Fleet
from records import Breach, Observed

SHOWN = 20


async def keep_state(fleet: Fleet, occasion: str) -> None:
    """What the services and the brokers say of themselves now."""
    asked = [(name, port, "/ready") for name, port in fleet.service_ports.items()]
    asked += [(name, ports.monitor, "/jsz?consumers=true") for name, ports in fleet.node_ports.items()]
    for name, port, path in asked:
        try:
            said = await web.fetch(port, path)
        except PASSING_ERRORS as error:
            said = repr(error).encode()
        (fleet.folder / f"state-{occasion}-{name}.txt").write_bytes(said)


async def keep_breaches(fleet: Fleet, observed: Observed, breaches: list[Breach]) -> None:
    (fleet.folder / "observed.json").write_text(json.dumps(vars(observed)))
    (fleet.folder / "breaches.json").write_text(json.dumps(breaches, indent=1))
    await keep_state(fleet, "end")
    for run in {run for breach in breaches[:SHOWN] for run in breach.runs}:
        with suppress(*PASSING_ERRORS):
            shown = await fleet.quorate("runs", "show", run)
            (fleet.folder / f"run-{run}.json").write_text(json.dumps(shown, indent=1))
