// One loop: its faceplate, alarms and health, around its trend and its learning.

import { acknowledgeOnClick, alarmRow } from "./alarms.js";
import { command, loopPath } from "./api.js";
import {
  bar, element, fill, instantiate, modeWord, press, reading, rounded, sentence, toast, typedNumber,
} from "./dom.js";
import { showLearning } from "./learning.js";
import { showRecord } from "./record.js";
import { showTrend } from "./trend.js";

const AUTHORITIES = {
  observe: "The PLC runs this loop, and pidnn only watches.",
  tune: "The PLC runs this loop, and pidnn sets its gains.",
};
const SETPOINT_SOURCES = { plc: "The setpoint comes from the PLC." };
const limits = ([low, high]) => `${rounded(low, 6)} to ${rounded(high, 6)}`;

function sendOnSubmit(form, loop) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const input = form.querySelector("input");
    try {
      const value = input && typedNumber(input.value);
      if ((await command(loop, form.dataset.command, value)) && input) input.value = "";
    } catch (error) {
      toast(`${error.message}.`, true);
    }
  });
}

function extraForm(extra) {
  const attributes = { "data-command": extra.name, title: extra.description };
  if (!extra.range) return element("form", attributes, element("button", { style: "flex: 1" }, extra.description));
  const input = element("input", { inputmode: "decimal", autocomplete: "off", placeholder: limits(extra.range) });
  const label = element("label", {}, sentence(extra.name), input);
  return element("form", attributes, label, element("button", {}, "Set"));
}

function showValues(parts, { values, units, ranges }) {
  const ramping = values.working_setpoint !== null && values.working_setpoint !== values.setpoint;
  const ramp = ramping && element("span", { class: "unit" }, `now ${rounded(values.working_setpoint, 4)}`);
  const [low, high] = ranges.pv.map((end) => element("span", {}, rounded(end, 4)));
  fill(parts.gauge, high, bar(values.pv, ranges.pv, values.working_setpoint), low);
  fill(parts.pv, reading(values.pv, ranges.pv, units.pv));
  fill(parts.setpoint, reading(values.setpoint, ranges.pv, units.pv), ramp);
  const atLimit = values.saturated && element("span", { class: "unit attention" }, "at its limit");
  fill(parts.output, reading(values.output, ranges.output, units.output), atLimit);
  fill(parts["output-bar"], bar(values.output, ranges.output));
  fill(parts.mode, modeWord(values.mode));
}

function showControls(parts, forms, loop, { may, user }) {
  const { mode } = loop.values;
  const drives = loop.authority === "control";
  const possible = {
    setpoint: loop.setpoint_source !== "plc" && mode !== "cascade",
    manual_output: drives && mode === "manual",
  };
  press(parts.modes, mode);
  parts.modes.hidden = !drives;
  for (const button of parts.modes.children) {
    button.disabled = loop.stale || !may.includes("mode");
    button.hidden = button.value === "cascade" && loop.setpoint_source !== "cascade";
  }
  for (const form of forms) {
    const name = form.dataset.command;
    const allowed = !loop.stale && may.includes(name) && (possible[name] ?? true);
    for (const control of form.elements) control.disabled = !allowed;
    if (name in possible) form.elements[0].placeholder = limits(loop.ranges[name]);
  }
  const viewer = !may.includes("mode") && (user ? "A viewer cannot make changes." : "Log in to make changes.");
  const tracks = drives && mode === "track" && "The device sets the output itself, or cannot be reached.";
  const notes = [AUTHORITIES[loop.authority], tracks, SETPOINT_SOURCES[loop.setpoint_source], viewer];
  fill(parts["why-not"], notes.filter(Boolean).join(" "));
}

function showHealth(parts, { health }) {
  const minutes = health && health.seconds / 60;
  const [size, unit] = minutes < 2 ? [minutes * 60, "s"] : minutes < 120 ? [minutes, "min"] : [minutes / 60, "h"];
  fill(parts["health-span"], health ? `over the last ${Math.round(size)} ${unit}` : "too early to say");
  const lines = (health?.findings ?? []).flatMap(({ topic, text, attention }) => [
    element("dt", {}, topic),
    element("dd", { class: attention ? "attention" : "" }, text),
  ]);
  fill(parts.health, ...lines);
}

export function showLoop(main, name, stream, signal) {
  const parts = instantiate("loop", main);
  const forms = [...main.querySelectorAll("form")];
  let loop, updateLearning;
  document.title = `${name} · pidnn`;
  fill(parts.name, name);
  showRecord(main.querySelector(".loop"), name, signal);
  acknowledgeOnClick(parts.alarms);
  forms.forEach((form) => sendOnSubmit(form, name));
  parts.modes.addEventListener("click", ({ target: { value } }) => {
    if (value === "safe" && !confirm(`Send ${name} to its safe output?`)) return;
    if (value) command(name, "mode", value);
  });

  function show(answer) {
    loop = answer.loop;
    if (!updateLearning) {
      showTrend(parts, () => loop, signal);
      updateLearning = showLearning(parts, () => loop, signal);
    }
    if (parts.extras.hidden && loop.extras.length) {
      const added = loop.extras.map(extraForm);
      added.forEach((form) => sendOnSubmit(form, name));
      forms.push(...added);
      parts.extras.append(...added);
      parts.extras.hidden = false;
    }
    const timing = `every ${rounded(loop.period)} s on ${loop.link}`;
    const missed = loop.values.missed_ticks > 0 && `${loop.values.missed_ticks} of ${loop.values.ticks} ticks missed`;
    fill(parts.about, [loop.description, timing, missed].filter(Boolean).join(" · "));
    fill(parts.alarms, ...loop.alarms.map((alarm) => alarmRow(alarm, answer.may)));
    showValues(parts, loop);
    showControls(parts, forms, loop, answer);
    showHealth(parts, loop);
    updateLearning(answer.may);
  }

  stream(loopPath(name), () => ({}), show, () => 500);
}
