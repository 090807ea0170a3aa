// What a loop has learned: its benefit, its gains and its model.

import { command, get, loopPath, poll } from "./api.js";
import { GREY, INK, PALE, axis, draw, explain, line, withUnit } from "./charts.js";
import { element, fill, rounded, sentence, when } from "./dom.js";
import { MARKED } from "./trend.js";

const GAP = 0.08; // between stacked charts, of their whole height
const STATES = {
  off: "Off",
  waiting: "Waiting for data",
  learning: "On the starting gains",
  probation: "New gains on probation",
  learned: "On learned gains",
  retreated: "Learned gains withdrawn",
  frozen: "Frozen",
};
const learns = ({ values }) => values.learning !== "off";
const tuning = ({ values }) => values.mode === "autotune";
const ACTIONS = [
  ["freeze", "Freeze", (loop) => learns(loop) && loop.values.learning !== "frozen"],
  ["resume", "Resume", (loop) => loop.values.learning === "frozen"],
  ["roll_back", "Roll back", learns, "Go back to the gains before the last change, and freeze?"],
  ["reset", "Reset", learns, "Forget all that this loop has learned?"],
  ["autotune", "Autotune", (loop) => loop.authority === "control" && !tuning(loop), "Autotune moves the output to test the plant. Its result replaces the starting and the learned gains. Begin?"],
  ["abort_autotune", "Stop autotune", tuning],
  ["restore_gains", "Restore gains", (loop) => loop.authority === "tune", "Give the PLC its original gains back?"],
];

/** Less is the rounding error of a PI loop's zero. */
const derives = (loop, td) => td > loop.period / 1000;

function gainsInWords(loop, kp, ti, td) {
  const parts = [`Kp ${rounded(kp)}`, ti && `Ti ${rounded(ti)} s`, derives(loop, td) && `Td ${rounded(td)} s`];
  return parts.filter(Boolean).join(", ");
}

function gainLines(loop) {
  const { kp, ki, kd, gains } = loop.values;
  const now = kp && gainsInWords(loop, ...[kp, ki && kp / ki, kd / kp].map(Math.abs));
  const lines = { Now: now && `${now} (${gains})`, Starting: loop.starting_gains && gainsInWords(loop, ...loop.starting_gains) };
  return Object.entries(lines).flatMap(([name, text]) => (text ? [element("dt", {}, name), element("dd", {}, text)] : []));
}

/** It stays until the next one, whatever the learner decides meanwhile. */
function lastChange(events) {
  const event = events.find((it) => it.ok || it.source === "learner");
  if (!event) return [];
  const setback = !event.ok || ["retreated", "rolled_back"].includes(event.name);
  const text = `${event.name === "autotune" ? "Autotune: " : ""}${sentence(event.text)}`;
  return [element("span", { class: "quiet" }, `${when(event.time)} `), element("span", { class: setback ? "attention" : "" }, text)];
}

function benefit(loop) {
  const { values } = loop;
  const advised = values.advised_kp !== null;
  const ratio = advised ? values.advised_benefit : values.benefit;
  if (!advised && values.learning === "retreated") return ["There is no benefit while the learned gains are withdrawn."];
  const advice = advised && `Advice: ${gainsInWords(loop, values.advised_kp, values.advised_ti, values.advised_td)}. `;
  if (ratio === null) return [advice || (learns(loop) ? "The benefit has not been measured yet." : "This loop keeps its gains.")];
  const percent = Math.round(100 * Math.abs(1 - ratio));
  const change = percent ? `${percent} % ${ratio < 1 ? "less" : "more"} error` : "The same error";
  const against = ` ${percent ? "than" : "as"} with the ${advised ? "present" : "starting"} gains. `;
  return [advice, element("strong", {}, change), against, element("em", {}, advised ? "A prediction, from the model." : "Measured, for upsets of equal size.")];
}

async function drawSchedule(box, loop, { schedule: rows, schedule_at_rest: atRest }, signal) {
  if (!rows.length) return explain(box, "This loop has no gains yet.");
  const column = (index) => rows.map((row) => row[index]);
  const pv = column(0);
  const start = loop.starting_gains ?? [];
  const names = ["Kp", "Ti (s)", "Td (s)"].slice(0, [...rows, ...atRest].some((row) => derives(loop, row[3])) ? 3 : 2);
  const traces = [];
  const layout = { xaxis: axis(withUnit("PV", loop.units.pv), { anchor: `y${names.length}` }), hovermode: "x" };
  names.forEach((name, index) => {
    const suffix = index ? index + 1 : "";
    const more = { yaxis: `y${suffix}`, showlegend: !index, hovertemplate: "%{y:.3~g}" };
    const height = (1 + GAP) / names.length;
    const bottom = (names.length - 1 - index) * height;
    traces.push(
      line("Starting", pv, pv.map(() => start[index]), { color: GREY, dash: "5px,3px", width: 1 }, more),
      line("At the setpoint", pv, atRest.map((row) => row[index + 1]), { color: INK }, more),
      line("10 % away from it", pv, column(index + 1), { color: PALE }, more),
    );
    const domain = [bottom, Math.min(bottom + height - GAP, 1)];
    layout[`yaxis${suffix}`] = axis(name, { domain, rangemode: "tozero", nticks: 3 });
  });
  const now = loop.values.pv;
  const here = { type: "line", x0: now, x1: now, yref: "paper", y0: 0, y1: 1, line: { color: PALE, width: 1 } };
  if (now !== null && now >= pv[0] && now <= pv.at(-1)) layout.shapes = [here];
  await draw(box, traces, layout, signal);
}

async function drawModel(box, loop, { model_check: check, checked }, signal) {
  if (!check.seconds) {
    const soon = "The model appears once the pv has moved, under a load or a new setpoint.";
    return explain(box, learns(loop) ? soon : "This loop does not learn.");
  }
  const more = { hovertemplate: "%{y:.5~g}" };
  const traces = [
    line("Plant", check.seconds, check.measured, { color: PALE, width: 2.5 }, more),
    line("Model", check.seconds, check.predicted, { color: INK, dash: "dot" }, more),
  ];
  const layout = { xaxis: axis(`Seconds into the last move that it learned from${checked ? `, at ${when(checked)}` : ""}`), yaxis: axis(withUnit("PV", loop.units.pv)), hovermode: "x" };
  await draw(box, traces, layout, signal);
}

/** Returns the function to call with each new state of the loop. */
export function showLearning(parts, current, signal) {
  const { name } = current();
  for (const [action, label, , question] of ACTIONS) {
    const button = element("button", { value: action }, label);
    button.addEventListener("click", () => (!question || confirm(question)) && command(name, action));
    parts.actions.append(button);
  }

  async function refresh() {
    const detail = await get(`${loopPath(name)}/learning`);
    const { events } = await get(`${loopPath(name)}/events`, { names: MARKED, count: 10 });
    const thought = events.some((it) => it.text === detail.last_decision) ? "" : detail.last_decision;
    fill(parts.change, ...lastChange(events));
    fill(parts.decision, detail.autotune ? `Autotune: ${detail.autotune}` : thought);
    await drawSchedule(parts.schedule, current(), detail, signal);
    await drawModel(parts.model, current(), detail, signal);
  }
  addEventListener("resize", poll(signal, refresh, () => 3000), { signal });

  return (may) => {
    const loop = current();
    const { learning, probe, model_error: error } = loop.values;
    fill(parts.learning, STATES[learning], probe ? ", with a test signal" : "");
    fill(parts.signals, loop.signals);
    parts.signals.hidden = !loop.signals;
    parts.learning.className = learning === "retreated" ? "attention" : "quiet";
    fill(parts.benefit, ...benefit(loop));
    fill(parts.gains, ...gainLines(loop));
    fill(parts["model-error"], error !== null && `off by ${rounded(100 * error, 2)} % of the move`);
    const focused = parts.actions.querySelector(":focus");
    ACTIONS.forEach(([action, , applies], index) => {
      const button = parts.actions.children[index];
      button.hidden = !applies(loop);
      button.disabled = loop.stale || !may.includes(action);
    });
    if (focused?.hidden) parts.actions.querySelector(":enabled:not([hidden])")?.focus();
  };
}
