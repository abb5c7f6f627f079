name: Retail
note: >-
  Conversations, policy and database from sierra-research/tau2-bench (MIT), with tools written for this suite. The
  assertions that need a judge are left out. Scores are not comparable with that project's.
hooks: hooks.py
conversations: true
options:
  data: null
constraints:
  - >-
    Follow the policy below, with one change: you may make several tool calls at a time.
