// One row for each call, or for a crowd of like calls, along the time that the run spent working.

const LEGEND = [
  ["succeeded", "returned"], ["failed", "failed"], ["running", "running"], ["queued", "queued"],
  ["waiting", "waiting for a person"], ["planner", "planner"],
];

function timelineOf({ length, idle, rows }, chosen, choose) {
  if (!rows.length) return h("p", { class: "quiet" }, "Nothing has been called.");

  const barOf = (row, { kind: status, from, to, took }) =>
    h("i", {
      class: status === "queued" ? status : tone({ status, phase: row.phase }),
      title: `${status}: ${duration(took)}`,
      style: { left: `${100 * from}%`, width: `${100 * (to - from)}%` },
    });

  const loadOf = (load, most = Math.max(...load, 1)) =>
    h("span", { class: "load" }, load.map((n) => h("b", { title: counted(n, "attempt"), style: { height: n ? `${15 + (85 * n) / most}%` : 0 } })));

  const rowOf = (row) =>
    h("div", { class: `row${row.critical ? " critical" : ""}`, "aria-current": row.key !== null && row.key === chosen },
      row.load ? h("span", { class: "crowd", title: tallied(row.inside) }, `${number(total(row.inside))} × ${row.label}`) : stepLink(row, choose),
      h("span", { class: "track" }, row.bars.map((bar) => barOf(row, bar)), row.load && loadOf(row.load)),
      h("span", { class: "took" }, row.status === "waiting" ? "waiting" : duration(row.span[1] - row.span[0])));

  return [
    h("div", { class: "row" }, h("span"), h("span", { class: "axis quiet" }, [0, 1, 2, 3, 4].map((n) => h("span", {}, n ? duration((length * n) / 4) : "0")))),
    rows.map(rowOf),
    h("p", { class: "legend quiet" }, h("span", { class: "critical" }, "critical path"), LEGEND.map(([name, text]) => h("span", {}, h("i", { class: name }), text))),
    idle && h("p", { class: "legend quiet" }, `The axis leaves out ${duration(idle)} in which the run could only wait, was paused or was down.`),
  ];
}
