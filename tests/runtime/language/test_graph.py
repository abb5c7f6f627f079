from planray.contracts.plan import Plan
from planray.runtime.language.graph import build, steps_named
from planray.runtime.language.source import read


def graph_of(text):
    plan = Plan.model_validate(read(text).data)
    return build(plan.steps, plan.output)


def test_every_field_that_names_a_step_makes_it_a_dependency():
    others = "".join(f"- {{id: {name}, tool: t}}\n" for name in "abcdefghij")
    graph = graph_of(f"""steps:\n{others}- id: z
  tool: t
  depends_on: a
  for_each: ${{b}}
  when: c and item
  requires: d
  until: error(e)
  ensures: ${{f}}
  approval: g
  args: {{deep: [{{x: "see ${{h}}"}}]}}
  fallback: {{tool: t, args: {{x: "${{i}}"}}}}
  undo: {{tool: t, args: {{x: "${{j}} $${{k}}"}}}}
""")
    last = graph.vertices["z"]
    assert (sorted(last.needs), sorted(last.reads)) == (list("abcdefghij"), list("bcdefghij"))
    assert last.when_per_item
    assert graph.sinks == ("z",)
    assert graph.vertices["a"].dependents == ["z"]


def test_block_waits_for_the_outer_steps_named_inside_it_unless_they_are_shadowed():
    graph = graph_of("""
steps:
- {id: a, tool: t}
- {id: b, tool: t}
- {id: c, tool: t}
- {id: d, tool: t}
- id: block
  steps:
  - {id: a, tool: t, depends_on: b}
  - {id: deeper, steps: [{id: x, output: "${a + c}"}]}
  output: ${a + d}
output: ${block}
""")
    block = graph.vertices["block"]
    assert (sorted(block.needs), block.reads) == (["b", "c", "d"], ())
    assert block.body.vertices["deeper"].needs == ("a",)
    assert (block.body.output_reads, graph.output_reads) == (("a", "d"), ("block",))


def test_rank_is_the_longest_path_to_the_end():
    graph = graph_of("""
steps:
- {id: a, tool: t}
- {id: slow, tool: t, depends_on: a, estimate: {time: 1m}}
- {id: block, depends_on: a, steps: [{id: x, tool: t}, {id: y, tool: t, depends_on: x}]}
""")
    assert {name: vertex.rank for name, vertex in graph.vertices.items()} == {"a": 61, "slow": 60, "block": 2}


def test_condition_names_only_steps():
    assert steps_named("any(x > inputs.n for x in a) or max(max)") == {"a", "max"}
    assert steps_named(True) == steps_named(None) == frozenset()
