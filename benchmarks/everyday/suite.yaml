name: Everyday goals
note: Model-written goals of one to three calls, with eight tools.
hooks: hooks.py
options:
  split: dev
