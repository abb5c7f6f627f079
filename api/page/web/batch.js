// Approving many calls of one tool. The table is read once, so a call that comes later is never approved unseen.

import { draftKey } from "./card.js";
import { html, stored, useEffect, useMemo, useRef, useState } from "./html.js";
import { Dialog, Pager, Values } from "./parts.js";
import { decisionPath, get, isUncertain, post } from "./server.js";
import { counted, number } from "./words.js";

const BATCH_ROWS = 100;
const AT_ONCE = 4; // Requests. Each approves the chosen calls of one run, all or none.
const DECIMAL = /^-?\d+(\.\d+)?$/;
const rowName = (row) => `${row.run}/${row.created}/${row.id}`;

// Exact, where adding floats would not be.
function sum(cells) {
  const places = cells.reduce((most, cell) => Math.max(most, (cell.split(".")[1] ?? "").length), 0);
  const scaled = (cell, [whole, fraction = ""] = cell.split(".")) => BigInt(whole + fraction.padEnd(places, "0"));
  const result = cells.reduce((so, cell) => so + scaled(cell), 0n);
  const [size, unit] = [result < 0n ? -result : result, 10n ** BigInt(places)];
  const decimals = places ? `.${String(size % unit).padStart(places, "0")}` : "";
  return `${result < 0n ? "-" : ""}${number(size / unit)}${decimals}`;
}

export function Batch({ groups, which, onClose }) {
  const [group, setGroup] = useState(groups[0].name);
  const [{ rows, more, error }, setTable] = useState({});
  const [chosen, setChosen] = useState(new Set());
  const [fates, setFates] = useState(new Map());
  // The choice is fixed while it is being sent. A row that was unticked then would be approved all the same.
  const [sending, setSending] = useState(false);
  const closed = useRef(false);
  useEffect(() => () => (closed.current = true), []);
  const read = () => get("page/batch", { ...which, group });

  useEffect(() => {
    let current = true;
    const show = (table) => {
      if (!current) return;
      // The table approves a call as the run asked for it, and not as this person has edited it.
      for (const row of table.rows ?? []) if (stored(draftKey(row))) row.caution ??= "not as typed on its card";
      setTable(table);
      setChosen(new Set(table.rows?.filter((row) => row.args && !row.caution)));
    };
    show({});
    read().then(show, (error) => show({ error }));
    return () => (current = false);
  }, [group]);

  const approve = async () => {
    setSending(true);
    const failures = await approveByRun(chosen, closed, (approved) => {
      for (const row of approved) fates.set(row, "approved");
      setFates(new Map(fates));
    });
    setSending(false);
    if (!failures.length) return true;
    const left = [...chosen].filter((row) => !fates.has(row));
    setChosen(new Set(left));
    const open = new Set((await read()).rows.map(rowName));
    for (const row of left) if (!open.has(rowName(row))) fates.set(row, "already decided");
    setFates(new Map(fates));
    setChosen(new Set(left.filter((row) => !fates.has(row))));
    const [{ code, message }] = failures;
    const overtaken = "Someone has decided some of them meanwhile. Those that are still open stay chosen.";
    const why = code === "wait_closed" ? overtaken : message;
    const result = failures.some(isUncertain) ? "may not have been approved" : "not approved";
    throw Object.assign(new Error(`${counted(left.length, "call")} ${result}. ${why}`), { invalid: true });
  };

  const idle = [...chosen].filter((row) => row.idle).length;
  const marked = [...chosen].filter((row) => row.caution).length;
  const done = [...fates.values()].filter((fate) => fate === "approved").length;
  return html`
    <${Dialog} wide title="Approve many" confirm="Approve ${counted(chosen.size, "call")}" disabled=${!chosen.size}
      onConfirm=${approve} onClose=${onClose}>
      <p class="toolbar">
        <label>Tool <select value=${group} disabled=${sending} onInput=${(event) => setGroup(event.target.value)}>
          ${groups.map(({ name, tool }) => html`<option value=${name}>${tool}</option>`)}
        </select></label>
        <span class="quiet" role="status">
          ${rows ? `${number(chosen.size)} of ${number(rows.length)} chosen` : (error?.message ?? "Loading…")}
          ${marked > 0 && html`, <b class="refusal">${number(marked)} of them marked</b>`}
          ${done > 0 && `, ${number(done)} approved`}
        </span>
      </p>
      <p>Each chosen call is made with the arguments shown. An approval cannot be taken back.</p>
      ${more > 0 && html`<p class="caution">${number(more)} more are not in this table, and will not be approved.</p>`}
      ${idle > 0 && html`
        <p class="caution">${counted(idle, "call")} will be made only when a paused or stopped run is resumed.</p>`}
      ${rows && html`
        <${Calls} key=${group} rows=${rows} fates=${fates} chosen=${chosen} fixed=${sending} onChoose=${setChosen} />`}
    <//>`;
}

// Returns the errors of the runs that refused. Once the dialog is `closed`, it sends no more.
async function approveByRun(rows, closed, onApproved) {
  const [runs, failures] = [Map.groupBy(rows, (row) => row.run).values(), []];
  const work = async () => {
    for (const calls of runs) {
      if (closed.current) return;
      await post(decisionPath(calls[0], "approve"), { waits: JSON.stringify(calls.map((row) => row.id)) }).then(
        () => onApproved(calls),
        (error) => failures.push(error),
      );
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  return failures;
}

const cell = (row, name) => (row.args && Object.hasOwn(row.args, name) ? row.args[name] : "");

// Numbers come first, so that amounts are in sight on a phone. Text that is `common` to all the calls is shown once.
function columnsOf(rows) {
  const whole = rows.filter((row) => row.args);
  const names = [...new Set(whole.flatMap((row) => Object.keys(row.args)))];
  const numeric = names.filter((name) => whole.every((row) => DECIMAL.test(cell(row, name))));
  const texts = names.filter((name) => !numeric.includes(name));
  const varying = texts.filter((name) => whole.some((row) => cell(row, name) !== cell(whole[0], name)));
  const common = texts.filter((name) => !varying.includes(name)).map((name) => ({ name, text: cell(whole[0], name) }));
  return { columns: [...numeric, ...varying], numeric, common };
}

function Calls({ rows, fates, chosen, fixed, onChoose }) {
  const [offset, setOffset] = useState(0);
  const [sortedBy, setSortedBy] = useState(null);
  const { columns, numeric, common } = useMemo(() => columnsOf(rows), [rows]);
  const sumOf = (name) => sum([...chosen].map((row) => cell(row, name)));
  const sums = useMemo(() => new Map(numeric.map((name) => [name, sumOf(name)])), [chosen]);
  const sorted = useMemo(() => {
    const order = numeric.includes(sortedBy) ? (a, b) => b - a : (a, b) => b.localeCompare(a);
    return sortedBy === null ? rows : rows.toSorted((a, b) => order(cell(a, sortedBy), cell(b, sortedBy)));
  }, [rows, sortedBy]);
  const choosable = rows.filter((row) => row.args && !fates.has(row));
  const toggle = (row) =>
    onChoose(new Set(chosen.has(row) ? [...chosen].filter((each) => each !== row) : [...chosen, row]));
  const align = (name) => numeric.includes(name) && "numeric";

  const line = (row) => html`
    <tr key=${rowName(row)}>
      <td><input type="checkbox" aria-label="${row.step} of ${row.run}" checked=${chosen.has(row)}
        disabled=${fixed || !row.args || fates.has(row)} onInput=${() => toggle(row)} /></td>
      ${row.args
        ? columns.map((name) => html`<td class=${align(name) || "said"}>${cell(row, name)}</td>`)
        : columns.map(() => html`<td />`)}
      <td>
        ${row.step} <span class="quiet">${row.run}</span>
        ${!row.args && " is too long for a table. Decide it on its card."}
        ${fates.has(row) && html` <span class="badge">${fates.get(row)}</span>`}
        ${row.caution && html` <span class="badge failed">${row.caution}</span>`}
      </td>
    </tr>`;
  return html`
    ${common.length > 0 && html`<h3>In every call</h3><${Values} values=${common} />`}
    <div class="scroll" tabindex="0" role="region" aria-label="Calls">
      <table class="calls">
        <thead><tr>
          <td><input type="checkbox" aria-label="Choose all" disabled=${fixed}
            checked=${chosen.size > 0 && chosen.size === choosable.length}
            onInput=${(event) => onChoose(new Set(event.target.checked ? choosable : []))} /></td>
          ${columns.map((name) => html`
            <th class=${align(name)} aria-sort=${name === sortedBy ? "descending" : null}>
              <button type="button" class="link" onClick=${() => [setSortedBy(name), setOffset(0)]}>
                ${name}${name === sortedBy && " ↓"}
              </button>
            </th>`)}
          <th>Step</th>
        </tr></thead>
        <tbody>${sorted.slice(offset, offset + BATCH_ROWS).map(line)}</tbody>
        ${numeric.length > 0 && html`
          <tfoot><tr>
            <td />
            ${numeric.map((name) => html`<td class="numeric">${sums.get(name)}</td>`)}
            <th colspan=${columns.length - numeric.length + 1}>in all, of the chosen</th>
          </tr></tfoot>`}
      </table>
    </div>
    <${Pager} offset=${offset} size=${BATCH_ROWS} count=${rows.length} onMove=${setOffset} />`;
}
