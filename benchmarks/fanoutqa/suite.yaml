name: FanOutQA
note: >-
  Not the official task: lookups are answered from the gold sub-answers of zhudotexe/fanoutqa (CC BY-SA 4.0), so this
  measures planning and fan-out. The score is the share of the gold answer's strings that an answer has.
hooks: hooks.py
options:
  data: null
  split: dev
constraints:
  - Take every fact from the lookup tool, not from memory.
  - Give each fact with the name of what it belongs to, in the words and figures that the tool gave.
  - The user cannot be asked anything.
