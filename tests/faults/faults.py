"""Causes the faults."""

import asyncio
import json
import logging
import shutil
import signal
from functools import partial

import store
from clients import Brokers
from errors import Halted, Unavailable
from fleet import Fleet
from plan import Fault
from processes import Process
from records import Observed

log = logging.getLogger(__name__)

UNSYNCED = ["OS_FIRST_STEPS", "OS_STEPS", "OS_BARRIERS"]


async def cause(fault: Fault, fleet: Fleet, brokers: Brokers, observed: Observed) -> None:
    """Returns as soon as the cause has ended, whatever state that leaves the fleet in."""

    async def leader() -> str:
        return await fleet.persist("finding a leader", partial(leader_of, fault.target, brokers))

    await asyncio.sleep(fault.delay)
    log.info("%s: %s, for %.1f s", fault.kind, fault.target, fault.seconds)
    match fault.kind:
        case "kill-service":
            await kill_for(fault.seconds, [fleet.services[fault.target]])
        case "freeze-service" | "freeze-past-lease":
            fleet.services[fault.target].send(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            fleet.services[fault.target].send(signal.SIGCONT)
        case "kill-leader":
            await kill_for(fault.seconds, [fleet.nodes[await leader()]])
        case "restart-broker":
            await kill_for(fault.seconds, list(fleet.nodes.values()))
        case "restart-postgres":
            await kill_for(fault.seconds, fleet.databases)
        case "lose-tails":
            await lose_tails(fault.seconds, fleet)
        case "lose-disk":
            await lose_disk(fault.seconds, await leader(), fleet)
        case "fill-store":
            observed.made_room.append(await store.fill_for(fault.seconds, fleet, brokers))
        case "flush-redis":
            await fleet.persist("flushing Redis", fleet.flush_redis)
        case "isolate-broker":
            await isolate_broker(fault.seconds, await leader(), fleet)
        case "isolate-service":
            await isolate_service(fault.seconds, fault.target, fleet)
        case "silence-broker":
            node = await fleet.persist("counting connections", partial(busiest_broker, fleet))
            await silence(fleet.node_ports[node].client, fleet)
        case "silence-redis":
            await silence(fleet.redis_port, fleet)
        case "silence-postgres":
            await silence(fleet.postgres_port, fleet)
        case _:
            raise ValueError(fault.kind)
    log.debug("%s is over", fault.kind)


async def leader_of(stream: str, brokers: Brokers) -> str:
    cluster = (await brokers.any().stream_info(stream)).cluster
    if not cluster or not cluster.leader:
        raise Unavailable(f"{stream} has no leader")
    log.debug("%s leads %s", cluster.leader, stream)
    return cluster.leader


async def busiest_broker(fleet: Fleet) -> str:
    """The one with the most services."""
    counts = {}
    for node in fleet.nodes:
        connections = (await fleet.monitor(node, "/connz"))["connections"]
        counts[node] = sum(connection.get("lang") == "rust" for connection in connections)
    log.debug("the services' connections: %s", counts)
    return max(counts, key=lambda node: counts[node])


async def isolate_broker(seconds: float, node: str, fleet: Fleet) -> None:
    """From the other brokers. Its clients still reach it."""
    routes = [ports.route for ports in fleet.node_ports.values()]
    async with fleet.network.cut(node, routes, [fleet.node_ports[node].route]):
        await asyncio.sleep(seconds)


async def isolate_service(seconds: float, service: str, fleet: Fleet) -> None:
    """From all servers. It still reaches the shop and the model, where it could do harm, and its clients reach it."""
    servers = [fleet.redis_port, fleet.postgres_port, *(ports.client for ports in fleet.node_ports.values())]
    async with fleet.network.cut(service, servers, []):
        await asyncio.sleep(seconds)


async def silence(port: int, fleet: Fleet) -> None:
    await asyncio.to_thread(fleet.network.silence, port)
    await fleet.persist("silencing", partial(fleet.network.check_silenced, port))


async def lose_disk(seconds: float, node: str, fleet: Fleet) -> None:
    fleet.nodes[node].kill()
    await asyncio.to_thread(shutil.rmtree, fleet.folder / node)
    await asyncio.sleep(seconds)
    fleet.nodes[node].start()


async def kill_for(seconds: float, processes: list[Process]) -> None:
    for process in processes:
        log.debug("killing %s", process.name)
        process.kill()
    await asyncio.sleep(seconds)
    for process in processes:
        process.start()


async def lose_tails(seconds: float, fleet: Fleet) -> None:
    """As a loss of power would: the broker comes back with its unsynced queues as they were so long before."""
    [broker] = fleet.nodes.values()
    [streams] = (fleet.folder / broker.name / "jetstream").glob("*/streams")
    for name in UNSYNCED:
        if json.loads((streams / name / "meta.inf").read_text()).get("persist_mode") != "async":
            raise Halted(f"{name} is synced; this fault needs nats-server 2.14")
    broker.send(signal.SIGSTOP)
    for name in UNSYNCED:
        shutil.copytree(streams / name / "msgs", fleet.folder / f"earlier-{name}")
    broker.send(signal.SIGCONT)
    await asyncio.sleep(seconds)
    broker.kill()
    for name in UNSYNCED:
        shutil.rmtree(streams / name / "msgs")
        (fleet.folder / f"earlier-{name}").rename(streams / name / "msgs")
    broker.start()
