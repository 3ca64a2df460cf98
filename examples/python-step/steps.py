from typing import Any

from quorate import serve, step

RATES = {"DE": 4.5, "FR": 6.0}


@step
def price_parcel(parcel: dict[str, Any]) -> dict[str, float]:
    return {"price": RATES[parcel["country"]] * parcel["kilos"]}


serve()
