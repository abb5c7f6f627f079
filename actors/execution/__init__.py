"""How an Executor or the Replanner carries out one attempt."""
