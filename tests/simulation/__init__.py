"""A seeded simulator over the real core, Scheduler and link layer. docs/simulator.md explains it."""
