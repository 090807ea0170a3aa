// The trend: live, or held on a span that the operator has zoomed to.

import { get, loopPath, poll } from "./api.js";
import { GREY, INK, NOTICE, axis, draw, line, plain, withUnit } from "./charts.js";
import { element, fill, localTime, press, when } from "./dom.js";

const SPANS = { "1 min": 60, "10 min": 600, "1 h": 3600, "8 h": 28800, "1 day": 86400, "1 week": 604800 };
const TOUCH = matchMedia("(pointer: coarse)");
const USUAL_TICKS = 1500; // in the span that a loop opens with
/** The events that change the gains, or judge them. */
export const MARKS = {
  promoted: ["New gains", "triangle-up", GREY],
  advised: ["Advice", "triangle-up", GREY],
  confirmed: ["Confirmed", "circle", GREY],
  retreated: ["Withdrawn", "triangle-down", NOTICE],
  rolled_back: ["Withdrawn", "triangle-down", NOTICE],
  roll_back: ["Rolled back", "diamond", NOTICE],
  restore_gains: ["Rolled back", "diamond", NOTICE],
  reset: ["Reset", "x", NOTICE],
  autotune: ["Autotune", "square", GREY],
};
export const MARKED = Object.keys(MARKS).join(" ");
/** By how much of its width a key moves each end of the trend. */
const KEYS = { ArrowLeft: [-0.25, -0.25], ArrowRight: [0.25, 0.25], "+": [0.25, -0.25], "-": [-0.5, 0.5] };

/** Through each step's lowest and highest value, so that no spike is lost. */
function envelope(trend, times, name) {
  const [x, y] = [[], []];
  trend.low[name].forEach((low, index) => {
    const high = trend.high[name][index];
    const falling = Math.abs(y.at(-1) - high) < Math.abs(y.at(-1) - low);
    for (const value of low === high ? [low] : falling ? [high, low] : [low, high]) {
      x.push(times[index]);
      y.push(value);
    }
  });
  return [x, y];
}

/** The library leaves out the time of day where it is midnight. */
const secondsOf = (text) => Date.parse(text.includes(" ") ? text.replace(" ", "T") : `${text}T00:00`) / 1000;

function marks(events) {
  const marked = events.filter((event) => event.ok || event.source === "learner");
  const kinds = new Map(marked.map((event) => [MARKS[event.name][0], MARKS[event.name]]));
  const traces = [...kinds.values()].map(([name, symbol, color]) => {
    const own = marked.filter((event) => MARKS[event.name][0] === name);
    return {
      name,
      x: own.map((event) => localTime(event.time)),
      y: own.map(() => (symbol === "circle" ? -0.5 : 0.5)),
      text: own.map((event) => plain(event.text).replace(/(.{50,}?) /g, "$1<br>")),
      mode: "markers",
      marker: { symbol, color, size: 9 },
      yaxis: "y4",
      hovertemplate: "%{text}<extra></extra>",
    };
  });
  const shapes = traces.flatMap(({ x }) => x).map((time) => ({
    type: "line", layer: "between", x0: time, x1: time, yref: "paper", y0: 0, y1: 0.93,
    line: { color: "#b9bfc4", width: 1, dash: "dot" },
  }));
  return { traces, shapes: shapes.length <= 40 ? shapes : [] };
}

function figure(loop, trend, events) {
  const times = trend.time.map(localTime);
  const trace = (name, field, style, more) =>
    line(name, ...envelope(trend, times, field), style, { hovertemplate: "%{y:.5~g}", ...more });
  const learned = marks(events);
  const traces = [
    trace("Setpoint", "working_setpoint", { color: GREY, dash: "5px,3px", shape: "hv" }),
    trace("PV", "pv", { color: INK }),
    trace("Output", "output", { color: GREY, width: 1.2 }, { yaxis: "y2", showlegend: false }),
    trace("Kp", "kp", { color: GREY, width: 1.2 }, { yaxis: "y3", showlegend: false }),
    ...learned.traces,
  ];
  const range = [trend.start, trend.end].map(localTime);
  const layout = {
    dragmode: TOUCH.matches ? false : "zoom", // a swipe scrolls the page
    hovermode: "x",
    margin: { l: 54, r: 10, t: 24, b: 34 },
    shapes: learned.shapes,
    xaxis: axis("", { type: "date", range, fixedrange: TOUCH.matches, anchor: "y3" }),
    yaxis4: axis("", { domain: [0.93, 1], range: [-1.1, 1.1], visible: false }),
    yaxis: axis(withUnit("PV", loop.units.pv), { domain: [0.45, 0.93] }),
    yaxis2: axis(withUnit("Output", loop.units.output), { domain: [0.19, 0.42] }),
    yaxis3: axis("Kp", { domain: [0, 0.16], rangemode: "tozero", nticks: 3 }),
  };
  return [traces, layout];
}

export function showTrend(parts, current, signal) {
  const { name, period } = current();
  const box = parts.trend;
  let span = Object.values(SPANS).find((it) => it >= USUAL_TICKS * period) ?? SPANS["1 week"];
  let held = null;
  let shown = null;
  let dragging = false;
  let listening = false;

  function choose(newSpan, newHeld) {
    [span, held] = [newSpan, newHeld];
    press(parts.spans, held ? null : span);
    fill(parts["trend-note"], held ? "Held. Choose a span to go live." : TOUCH.matches ? "Live." : "Live. Drag to zoom.");
    parts["trend-note"].className = held ? "attention" : "quiet live";
  }

  function zoomed(change) {
    const ends = [0, 1].map((index) => change[`xaxis.range[${index}]`]);
    const [start, end] = ends.map((text) => text && secondsOf(text));
    if (start < end) choose(span, { start, end });
    hurry();
  }

  async function refresh() {
    const wanted = held ?? span;
    const points = Math.min(Math.max(Math.round(box.clientWidth * 0.7), 100), 2000);
    const trend = await get(`${loopPath(name)}/trend`, { ...(held ?? { span }), points });
    const { start, end } = trend;
    const { events } = await get(`${loopPath(name)}/events`, { start, end, names: MARKED, count: 1000 });
    if (dragging || wanted !== (held ?? span)) return;
    shown = { start, end };
    const damaged = trend.damaged.map(([first, last]) => `${when(first)} to ${when(last)}`);
    fill(parts["trend-damage"], damaged.length ? `The history is damaged from ${damaged.join(", ")}.` : "");
    await draw(box, ...figure(current(), trend, events), signal);
    if (!listening && box.on) {
      listening = true;
      box.on("plotly_relayout", zoomed);
    }
  }

  parts.spans.append(...Object.entries(SPANS).map(([label, value]) => element("button", { value }, label)));
  choose(span, null);
  const hurry = poll(signal, refresh, () => (held ? 30000 : Math.min(Math.max(span * 2, 1000), 30000)));
  parts.spans.addEventListener("click", ({ target }) => {
    if (target.value) choose(Number(target.value), null);
    hurry();
  });
  box.addEventListener("keydown", (event) => {
    if (!shown || event.ctrlKey || event.metaKey || !Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    const { start, end } = held ?? shown;
    const [first, last] = KEYS[event.key].map((share) => share * (end - start));
    choose(span, { start: start + first, end: end + last });
    hurry();
  });
  box.addEventListener("pointerdown", () => (dragging = true));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (dragging = false), { signal });
  addEventListener("resize", hurry, { signal });
}
