# planray eval examples/evaluation/suite.yaml --baseline react,chain --model PROVIDER:NAME
name: Stockroom
hooks: stockroom.py
constraints: [Order nothing that is not asked for.]
tasks:
  - id: count
    goal: How many hinges are in stock?
    expect: 40
  - id: scarce
    goal: Which parts have fewer than 10 in stock?
    expect: [bolt, washer]
    check: "'hinge' not in text.lower()"
  - id: restock
    goal: Order enough of each part to bring its stock up to 25.
    check: sorted(state.orders) == [['bolt', 22], ['washer', 18]]
