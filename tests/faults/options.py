"""The command line."""

import argparse
import random
import shutil
from pathlib import Path

from plan import KINDS, fitting_kinds


def parse(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, epilog=f"The kinds of fault: {', '.join(KINDS)}.")
    add = parser.add_argument
    add("binary", type=Path, help="the quorate binary")
    add("--runs", type=int, default=300, help="triggers, not counting repeats (%(default)s)")
    add("--faults", type=int, default=6, help="they come in rounds of every kind (%(default)s)")
    add("--kinds", default="quick", help="quick, all that fit the fleet, or names with commas between (%(default)s)")
    add("--overlap", type=float, default=0, help="the chance that a fault joins the one before it (%(default)s)")
    add("--brokers", type=int, default=3, choices=[1, 3], help="one needs 2.14 (%(default)s)")
    add("--database", default="sqlite", choices=["sqlite", "postgres"], help="postgres has two ledgers (%(default)s)")
    add("--store-limit", choices=["server", "account"], help="whose fill-store meets; in a cluster, the account's")
    add("--seed", type=int, default=random.randrange(10**6), help="by default, a new one")
    add("--rate", type=float, default=20, help="the most triggers a second (%(default)s)")
    add("--patience", type=float, default=180, help="seconds to bear without progress (%(default)s)")
    add("--keep", action="store_true", help="keep the logs and the servers' data even if all is well")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.rate, arguments.patience) <= 0 or arguments.faults < 0:
        parser.error("--runs, --rate and --patience must be above 0, and --faults at least 0")
    if not 0 <= arguments.overlap <= 1:
        parser.error("--overlap must be from 0 to 1")
    if not shutil.which(arguments.binary.resolve()):
        parser.error(f"{arguments.binary} is not a program")

    arguments.store_limit = arguments.store_limit or ("server" if arguments.brokers == 1 else "account")
    fitting = fitting_kinds(arguments.brokers, arguments.database == "postgres")
    groups = {"all": fitting, "quick": [name for name in fitting if KINDS[name].is_quick]}
    arguments.kinds = groups.get(arguments.kinds) or arguments.kinds.split(",")
    if unfit := [name for name in arguments.kinds if name not in fitting]:
        parser.error(f"these --brokers and --database allow {', '.join(fitting)}, and not {', '.join(unfit)}")
    return arguments
