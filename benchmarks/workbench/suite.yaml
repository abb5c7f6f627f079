name: WorkBench
note: Tasks and tables from olly-styles/WorkBench (MIT), with tools written for this suite. Some tasks need no write.
hooks: hooks.py
options:
  data: null
  split: dev
constraints:
  - It is Thursday 2023-11-30, 00:00, whatever any clock says.
  - Meetings must not start before 9:00 or end after 18:00.
  - The user cannot be asked anything.
