"""`given` holds a function's argument, so that a comparison of records also compares what the tools were handed."""

import json
from typing import Any

from agent_actions import FileUDFResult, udf_tool
from agent_actions.config.types import Granularity

Fields = dict[str, Any]


def shown(data: Any) -> str:
    return json.dumps(data, sort_keys=True)


@udf_tool
def split_note(data: Fields) -> list[Fields]:
    sentences = [part.strip() for part in data["source"]["text"].split(".") if part.strip()]
    return [{"sentence": sentence, "position": position} for position, sentence in enumerate(sentences)]


@udf_tool()
def median_rating(data: Fields) -> Fields:
    return {"urgency": sorted(data[f"rate_{rater}"]["urgency"] for rater in (1, 2, 3))[1], "given": shown(data)}


@udf_tool
def price_repair(data: Fields) -> Fields:
    rate = sum(data["seed"]["trades"][data["label"]["trade"]].values())
    return {"cost": rate * data["agree"]["urgency"], "given": shown(data)}


@udf_tool
def write_order(data: Fields) -> Fields:
    notice = (data.get("warn") or {}).get("notice") or "no notice"
    return {"line": f"{data['source']['site']}: {data['price']['cost']}, {notice}", "given": shown(data)}


@udf_tool(granularity=Granularity.FILE)
def rank_orders(items: list[Fields]) -> Any:
    dearest_first = sorted(range(len(items)), key=lambda index: -items[index]["cost"])
    return FileUDFResult(
        [
            {"source_index": index, "data": {"place": place, "of": len(items), "given": shown(items[index])}}
            for place, index in enumerate(dearest_first, 1)
        ]
    )
