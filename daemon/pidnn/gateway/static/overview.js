// All loops, worst first.

import { badge, bar, element, fill, instantiate, loopAddress, modeWord, reading, sentence } from "./dom.js";

const PAGE = 100; // loops
const CELLS = ["", "number", "number", "wide-only", "number", "", "wide-only", ""];

function newRow(name) {
  const row = element("tr", {}, ...CELLS.map((kind) => element("td", { class: kind })));
  row.addEventListener("click", () => (location.hash = loopAddress(name)));
  return row;
}

function cells({ name, description, values, units, ranges, level, trouble }) {
  return [
    [element("a", { href: loopAddress(name) }, name), element("small", { title: description }, description)],
    [reading(values.pv, ranges.pv, units.pv)],
    [reading(values.setpoint, ranges.pv, units.pv)],
    [bar(values.pv, ranges.pv, values.setpoint)],
    [reading(values.output, ranges.output, units.output)],
    [modeWord(values.mode)],
    [sentence(values.learning ?? "")],
    [badge(level), trouble],
  ];
}

export function showOverview(main, stream) {
  const parts = instantiate("overview", main);
  let count = PAGE;
  let rows = new Map();
  parts.find.value = new URLSearchParams(location.hash.slice(2)).get("find") ?? "";

  function show({ loops, found, total, troubled }) {
    rows = new Map(loops.map(({ name }) => [name, rows.get(name) ?? newRow(name)]));
    loops.forEach((loop, place) => {
      const row = rows.get(loop.name);
      row.classList.toggle("stale", loop.stale);
      cells(loop).forEach((content, index) => fill(row.cells[index], ...content));
      if (parts.rows.children[place] !== row) parts.rows.insertBefore(row, parts.rows.children[place]);
    });
    while (parts.rows.children.length > loops.length) parts.rows.lastChild.remove();
    const needs = troubled === 1 ? "1 needs" : `${troubled || "none"} ${troubled ? "need" : "needs"}`;
    const matching = found < total ? `${found || "No loop"} ${found > 1 ? "match" : "matches"} the search.` : "";
    fill(parts.count, `${total} in all, ${needs} attention. ${matching || "The worst come first."}`);
    parts.more.hidden = found <= count;
  }

  const hurry = stream("loops", () => ({ count, find: parts.find.value }), show);
  parts.find.addEventListener("input", () => {
    history.replaceState(null, "", `#/?${new URLSearchParams({ find: parts.find.value })}`); // for Back
    hurry();
  });
  parts.more.addEventListener("click", () => {
    count += PAGE;
    hurry();
  });
}
