// A drawing that the server has laid out: links for boxes, over one picture of the edges.

import { html, inert, useLayoutEffect, useRef, useState } from "./html.js";
import { stepAddress } from "./parts.js";
import { MARKS, number, spaced, tallied, tone, total } from "./words.js";

const BOX = { width: 168, height: 60, column: 204, row: 76 };
const SMALLEST = 0.75;

export function Dag({ drawing: { boxes, edges }, chosen }) {
  const frame = useRef();
  const [room, setRoom] = useState(Infinity);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setRoom(contentRect.width));
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => reveal(frame.current), [chosen]);

  const points = [[0, 0], ...boxes.map((box) => box.at), ...edges.flatMap((edge) => edge.via)];
  const width = Math.max(...points.map(([column]) => column)) * BOX.column + BOX.width;
  const height = (Math.max(...points.map(([, row]) => row)) + 0.5) * BOX.row;
  const zoom = Math.min(1, Math.max(SMALLEST, room / width));
  const inOrder = boxes.toSorted((a, b) => a.at[0] - b.at[0] || a.at[1] - b.at[1]);
  return html`
    <div class="scroll" ref=${frame}>
      <div class="dag" style=${{ width, height, zoom }}>
        <svg width=${width} height=${height} aria-hidden="true">
          ${edges.toSorted((a, b) => a.critical - b.critical).map((edge) => html`
            <path class=${edge.critical && "critical"} d=${route(edge, boxes)} />`)}
        </svg>
        ${inOrder.map((box) => html`<${Box} key=${box.key} box=${box} chosen=${box.key === chosen} />`)}
      </div>
    </div>`;
}

// Scrolls the drawing, and not the page, until the chosen box is in it.
function reveal(scroller) {
  const frame = scroller.getBoundingClientRect();
  const box = scroller.querySelector('[aria-current="true"]')?.getBoundingClientRect() ?? frame;
  if (box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom) return;
  const [spareWidth, spareHeight] = [frame.width - box.width, frame.height - box.height];
  scroller.scrollBy(box.left - frame.left - spareWidth / 2, box.top - frame.top - spareHeight / 2);
}

function route(edge, boxes) {
  const stops = [boxes[edge.from].at, ...edge.via, boxes[edge.to].at];
  const pixels = stops.map(([column, row]) => [column * BOX.column, row * BOX.row]);
  const bend = (BOX.column - BOX.width) / 2;
  const curve = ([x, y], i) => `H${x - 2 * bend} C${x - bend},${pixels[i][1]} ${x - bend - 6},${y} ${x - 5},${y}`;
  const curves = pixels.slice(1).map(curve);
  return `M${pixels[0][0] + BOX.width},${pixels[0][1]} ${curves.join(" ")} h4 m-5,-4 l5,4 l-5,4`;
}

function Box({ box, chosen }) {
  const [[column, row], many] = [box.at, total(box.inside)];
  const [worst, count] = Object.entries(box.inside)[0] ?? [box.status];
  const share = !many ? "" : count === many ? `${number(many)} ` : `${number(count)} of ${number(many)} `;
  const { width, height } = BOX;
  const style = { left: column * BOX.column, top: row * BOX.row - height / 2, width, height };
  return html`
    <a class="box ${tone(box)} ${many ? "folded" : ""}" href=${stepAddress(box.key)} style=${style}
      data-key=${box.key} aria-current=${chosen}
      title=${inert(`${box.label}\n${box.does}\n${tallied(box.inside) || spaced(box.status)}`)}>
      <strong>${box.label}</strong>
      <span class="quiet">${box.does}</span>
      <span class="standing">${MARKS[box.status]} ${share}${spaced(worst)}</span>
      <span class="meter">
        ${Object.entries(box.inside).map(([status, n]) => html`<i class=${status} style=${{ flexGrow: n }} />`)}
      </span>
    </a>`;
}
