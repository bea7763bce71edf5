"""Random traces of the shapes that are hard for the engine: long runs, many runs in one trace, and broken trees."""

from collector.testing import agent, chat, spans_of, step, tool


def build_random_calls(rng, count, depth=0):
    nodes = []
    while len(nodes) < count:
        arguments, choice = {"page": rng.randrange(count + 3)}, rng.random()
        if choice < 0.15:
            nodes.append(tool("fetch", arguments, error="timed out"))
            nodes += [tool("fetch", arguments, "text")] * (rng.random() < 0.7)
        elif choice < 0.2:
            nodes += [tool("poll", {"job": 1}, "pending " * 20)] * rng.randint(2, 6)
        elif choice < 0.3 and depth < 2:
            children = build_random_calls(rng, rng.randint(1, 3), depth + 1)
            options = {"sent": rng.random() < 0.8, "remote": rng.random() < 0.2}
            nodes.append(rng.choice([step("node", *children, **options), agent(*children, name="helper", **options)]))
        elif choice < 0.6:
            nodes.append(chat(requests=["read"], tokens=rng.randrange(1000)))
        else:
            nodes.append(tool("read", arguments, f"page {arguments}"))
    return nodes


def build_random_run(rng, call_count, **options):
    error = "crashed" if rng.random() < 0.1 else None
    return agent(*build_random_calls(rng, call_count), chat("Here it is."), error=error, **options)


def build_long_trace(rng, trace):
    return spans_of(build_random_run(rng, rng.randint(300, 700), sent=rng.random() < 0.8), trace=trace)


def build_multi_run_trace(rng, trace):
    """Runs under a parent that is present, missing or remote, or under none, with other work between them."""
    shape = rng.choice(["present", "missing", "remote", "none"])
    jobs = []
    for _ in range(rng.randint(2, 30)):
        remote, choice = shape == "remote", rng.random()
        if choice < 0.5:
            jobs.append(build_random_run(rng, rng.randint(0, 4), remote=remote, sent=rng.random() < 0.9))
        elif choice < 0.8:
            run = build_random_run(rng, rng.randint(0, 4))
            jobs.append(step("job", step("query"), run, error=run.error, remote=remote, sent=rng.random() < 0.9))
        elif choice < 0.96:
            jobs.append(step("poll", error="refused" if rng.random() < 0.3 else None, remote=remote))
        else:
            jobs += [step("request", *build_random_calls(rng, 2), remote=remote)]
    if shape in ("present", "missing"):
        jobs = [step("worker", *jobs, sent=shape == "present")]
    return spans_of(*jobs, trace=trace)
