"""Throughput, latency and scale. Planray runs with its defaults: fsync and policy on."""
