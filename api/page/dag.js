// A drawing that the server has laid out: buttons for boxes, over one picture of the edges.

const BOX = { width: 168, height: 60, column: 204, row: 76 };
const SMALLEST = 0.75;

function dagOf({ boxes, edges }, chosen, choose, room) {
  if (!boxes.length) return h("p", { class: "quiet" }, "There is no plan.");
  const points = [...boxes.map((box) => box.at), ...edges.flatMap((edge) => edge.via)];
  const width = Math.max(...points.map(([column]) => column)) * BOX.column + BOX.width;
  const height = (Math.max(...points.map(([, row]) => row)) + 0.5) * BOX.row;
  const zoom = Math.min(1, Math.max(SMALLEST, room / width));
  const inOrder = boxes.toSorted((a, b) => a.at[0] - b.at[0] || a.at[1] - b.at[1]);
  return h("div", { class: "scroll" },
    h("div", { class: "dag", style: { width: `${width}px`, height: `${height}px`, zoom } },
      svg("svg", { width, height, "aria-hidden": true },
        edges.toSorted((a, b) => a.critical - b.critical).map((edge) => edgeOf(edge, boxes))),
      inOrder.map((box) => boxOf(box, box.key === chosen, choose))));
}

function edgeOf(edge, boxes) {
  const stops = [boxes[edge.from].at, ...edge.via, boxes[edge.to].at];
  const pixels = stops.map(([column, row]) => [column * BOX.column, row * BOX.row]);
  const bend = (BOX.column - BOX.width) / 2;
  const curves = pixels.slice(1).map(([x, y], i) => `H${x - 2 * bend} C${x - bend},${pixels[i][1]} ${x - bend - 6},${y} ${x - 5},${y}`);
  const start = `M${pixels[0][0] + BOX.width},${pixels[0][1]}`;
  return svg("path", { class: edge.critical && "critical", d: `${start} ${curves.join(" ")} h4 m-5,-4 l5,4 l-5,4` });
}

function boxOf(box, chosen, choose) {
  const [column, row] = box.at;
  const many = total(box.inside);
  const [worst, count] = Object.entries(box.inside)[0] ?? [];
  const standing = !many ? box.status : count === many ? `${number(many)} ${worst}` : `${number(count)} of ${number(many)} ${worst}`;
  return h("button", {
      class: `box ${tone(box)}${many ? " folded" : ""}`,
      title: inert(`${box.label}\n${box.does}\n${tallied(box.inside) || box.status}`),
      "data-key": box.key,
      "aria-current": chosen,
      onclick: () => choose(box.key),
      style: {
        left: `${column * BOX.column}px`,
        top: `${row * BOX.row - BOX.height / 2}px`,
        width: `${BOX.width}px`,
        height: `${BOX.height}px`,
      },
    },
    h("strong", {}, box.label),
    h("span", { class: "quiet" }, box.does),
    h("span", { class: "standing" }, `${MARKS[box.status]} ${standing}`),
    many && meter(box.inside));
}
