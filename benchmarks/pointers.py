"""What a large tool result costs in context, and what querying it costs in time and memory.

S3 is moto on loopback. Each query runs in a process of its own, so the memory is the query's.
"""

import json
import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import boto3
from strands import tool
from strands.hooks import AfterToolCallEvent

from surestep.guards import MemoryPointers, TerminalStates
from surestep.payloads import MAX_BYTES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from guards.scripted_agents import BUCKET, agent_of, call, replies, results

SIZES = {"200 KB": 200_000, "20 MB": 20_000_000, "200 MB": 200_000_000}
LINE_BYTES = 125
ROUNDS = 3
QUERIES = {
    "cheapest": {"sort_by": "price", "limit": 1, "fields": ["flight", "price"]},
    "count": {"where": [{"field": "carrier", "op": "eq", "value": "C3"}], "limit": 0},
    "group": {"group_by": "departs", "group_prefix": 13, "sort_by": "key", "limit": 1},
}


def line(n, count):
    price = "99.00" if n == count * 2 // 3 else f"{100 + n % 900}.00"
    return (
        f'{{"flight":"F{n:07}","carrier":"C{n % 10}","origin":"JFK","destination":"CDG",'
        f'"departs":"2030-03-01T{n % 20:02}:30","price":"{price}","stops":0}}\n'
    )


def is_exact(name, data, count):
    if name == "cheapest":
        return data["rows"] == [{"flight": f"F{count * 2 // 3:07}", "price": "99.00"}]
    if name == "count":
        return data["matched"] == count // 10
    return data["rows"] == [{"key": "2030-03-01T00", "count": count // 20}]


@cache
def s3(endpoint):
    """One for each process, or the peak would depend on when the earlier ones are collected."""
    session = boto3.Session("testing", "testing", region_name="us-east-1")
    return session.client("s3", endpoint_url=endpoint)


def ask(endpoint, turn, prompt, tools=()):
    hooks = [TerminalStates(), MemoryPointers(BUCKET, "benchmark", client=s3(endpoint))]
    agent = agent_of([turn], tools, hooks)
    # The guards' own time begins once Strands hands them the result.
    marks = []
    agent.add_hook(lambda _: marks.append(time.perf_counter()), AfterToolCallEvent)
    start = time.perf_counter()
    agent(prompt)
    end = time.perf_counter()
    seconds = {"all": end - start, "guards": end - marks[0]}
    return replies(agent.messages)[0], len(json.dumps(results(agent.messages)[0])), seconds


def offload(endpoint, path):
    logging.disable()
    text = Path(path).read_text() if path else "x" * (MAX_BYTES + 1)

    @tool
    def search() -> str:
        """Search."""
        return text

    return ask(endpoint, call("search"), "Search.", [search])


def query(endpoint, pointer, arguments):
    reply, _, seconds = ask(endpoint, call("query_payload", pointer=pointer, **arguments), pointer)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return reply["data"], seconds["all"], peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def bare_loop(path):
    start = time.perf_counter()
    with open(path) as file:
        for text in file:
            json.loads(text)
    return time.perf_counter() - start


def serve():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return f"http://127.0.0.1:{server.get_host_and_port()[1]}"


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def alone(function, *arguments):
    with process() as pool:
        return pool.submit(function, *arguments).result()


def measure(endpoint, label, count, path):
    with open(path, "w") as file:
        file.writelines(line(n, count) for n in range(count))
    reply, context, stored = alone(offload, endpoint, path)
    good = context < 1000 and reply["data"]["records"] == count
    for name, arguments in QUERIES.items():
        runs, bare = [], []
        with process() as pool:
            for _ in range(ROUNDS):
                bare.append(bare_loop(path))
                runs.append(pool.submit(query, endpoint, reply["data"]["pointer"], arguments))
                runs[-1].result()
        answers, seconds, peaks = zip(*(run.result() for run in runs), strict=True)
        exact = all(is_exact(name, answer, count) for answer in answers)
        good &= exact
        print(
            f"| {label} | {context} B | {stored['guards']:.2f} s "
            f"| {name} | {'yes' if exact else 'NO'} "
            f"| {min(seconds):.2f} s | {min(bare):.2f} s | {min(seconds) / min(bare):.2f} "
            f"| {max(peaks):.0f} MB |"
        )
    return good


def main():
    print("| Result | Context | Store | Query | Exact | Time | Bare loop | Ratio | Peak memory |")
    print("|---|---|---|---|---|---|---|---|---|")
    with process() as moto, tempfile.TemporaryDirectory() as folder:
        endpoint = moto.submit(serve).result()
        s3(endpoint).create_bucket(Bucket=BUCKET)
        path = f"{folder}/fares.jsonl"
        good = [measure(endpoint, name, size // LINE_BYTES, path) for name, size in SIZES.items()]
        reply, _, seconds = alone(offload, endpoint, None)
    print(f"\nTimes are the best of {ROUNDS}.")
    print(
        f"A result of {MAX_BYTES + 1:,} bytes is {reply['status']} after {seconds['guards']:.2f} s "
        f"in the guards, {seconds['all']:.2f} s with Strands' own handling of it."
    )
    return 0 if all(good) and reply["status"] == "FAILED" else 1


if __name__ == "__main__":
    sys.exit(main())
