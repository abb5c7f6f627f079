"""Pydantic AI agents as specialists. Each keeps its own loop, and each model request and tool call in it is a step.

    registration.py  Takes an agent in: its tools join the catalog, and its settings say that it has its own loop.
    survey.py        Finds an agent's tools, and refuses what could not be held to policy.
    replay.py        Runs the loop from its start on the stored results, up to the first call that has none.
    kept.py          Keeps a loop for a few seconds, so that most attempts need not run it from its start.
    attempts.py      What an executor does with such a replay in a turn, and in a tool call.
    records.py       Those results, as the journal holds them and as Pydantic AI takes them.

Every attempt can start from the journal alone. So an agent that waits holds no executor, and recovery is the
ordinary path. Importing any of these but `registration` takes seconds.
"""
