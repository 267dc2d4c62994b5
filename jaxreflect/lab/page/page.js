"use strict";
// Text from runs enters the page only as text nodes, and an image only as a thumbnail that the report has made.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const unique = (items) => [...new Set(items)];
const number = (value) => String(Number(value.toPrecision(3)));

function make(tag, attributes, ...children) {
  const isDrawn = ["svg", "line", "path", "text", "circle", "title"].includes(tag);
  const node = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

// Fills a menu with [value, text] pairs, and keeps its choice if that is still there.
function offer(id, choices, preferred = byId(id).value) {
  byId(id).replaceChildren(...choices.map(([value, text]) => make("option", { value }, text)));
  if (choices.some(([value]) => String(value) === preferred)) byId(id).value = preferred;
}

// Curves

const hidden = new Set();
const colourOf = (arm) => data.colours[arm % data.colours.length];
const isDashed = (arm) => arm >= data.colours.length;

function ticks(low, high) {
  const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const size = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / size);
  return Array.from({ length: Math.floor(high / size) - first + 1 }, (_, index) => (first + index) * size);
}

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const pad = high > low ? 0 : Math.abs(low) / 10 || 1;
  return [low - pad, high + pad];
}

const seedsOf = (curve) => Object.keys(curve).filter((key) => key.startsWith("seed"));

function chart(metric, axis) {
  const [left, right, top, bottom] = [46, 366, 26, 204], isShare = data.shares.includes(metric);
  const limit = (value) => (isShare ? 100 * Math.min(Math.max(value, 0), 1) : value);
  const point = (curve, i) => ({
    x: curve[axis][i],
    seeds: seedsOf(curve).map((key) => limit(curve[key][i])),
    ...Object.fromEntries([["low", -1], ["y", 0], ["high", 1]].map(([key, side]) => [key, limit(curve.mean[i] + side * curve.margin[i])])),
  });
  const lines = data.curves[metric].map((curve, arm) => (hidden.has(arm) ? [] : curve.mean.map((_, i) => point(curve, i))));
  const title = metric + (isShare ? " (%)" : "");
  const svg = make("svg", { viewBox: "0 0 380 240", role: "img", "aria-label": title }, make("text", { x: left, y: 14, class: "title" }, title));
  const all = lines.flat();
  if (!all.length) return svg;
  // What was measured sets the axis. The interval of a few seeds may lie far outside what the metric can be.
  const [x0, x1] = extent([0, ...all.map((p) => p.x)]), [y0, y1] = extent(all.flatMap((p) => [p.y, ...p.seeds]));
  const x = (value) => left + ((value - x0) / (x1 - x0)) * (right - left);
  const y = (value) => bottom - ((Math.min(Math.max(value, y0), y1) - y0) / (y1 - y0)) * (bottom - top);
  const label = (value) => (Math.abs(value) >= 1e6 ? `${number(value / 1e6)}M` : Math.abs(value) >= 1e4 ? `${number(value / 1e3)}k` : number(value));
  for (const tick of ticks(y0, y1)) {
    svg.append(make("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }));
    svg.append(make("text", { x: left - 5, y: y(tick) + 4, "text-anchor": "end" }, label(tick)));
  }
  for (const tick of ticks(x0, x1)) svg.append(make("text", { x: x(tick), y: bottom + 15, "text-anchor": "middle" }, label(tick)));
  svg.append(make("text", { x: (left + right) / 2, y: bottom + 31, "text-anchor": "middle" }, data.axes[axis]));
  lines.forEach((points, arm) => {
    if (!points.length) return;
    const path = (key) => points.map((p) => `${x(p.x).toFixed(1)},${y(p[key]).toFixed(1)}`), colour = colourOf(arm);
    const band = [...path("high"), ...path("low").reverse()];
    svg.append(make("path", { d: `M${band.join("L")}Z`, fill: colour, opacity: 0.12, "pointer-events": "none" }));
    seedsOf(data.curves[metric][arm]).forEach((name, seed) => {
      const d = `M${points.map((p) => `${x(p.x).toFixed(1)},${y(p.seeds[seed]).toFixed(1)}`).join("L")}`;
      const thin = { class: "seed", fill: "none", stroke: colour, "stroke-width": 0.6, opacity: 0.45 };
      svg.append(make("path", { d, ...thin }, make("title", {}, `${data.arms[arm]}, ${name}`)));
    });
    const stroke = { fill: "none", stroke: colour, "stroke-width": 1.6, "stroke-dasharray": isDashed(arm) ? "5 3" : "none" };
    svg.append(make("path", { d: `M${path("y").join("L")}`, ...stroke }, make("title", {}, data.arms[arm])));
    for (const p of points.length <= 12 ? points : []) {
      svg.append(make("circle", { cx: x(p.x), cy: y(p.y), r: 2.2, fill: colour }, make("title", {}, `${data.arms[arm]}: ${number(p.y)}`)));
    }
  });
  return svg;
}

function drawCurves() {
  const usual = [byId("metric").value, data.metric, "eval/within@2", "eval/told/second_accuracy", "eval/alone/second_accuracy", "reward", "entropy", "length", "flat_groups", "grad_norm", "loss"];
  const shown = unique(usual).filter((metric) => Object.hasOwn(data.curves, metric)).slice(0, 6);
  byId("charts").replaceChildren(...shown.map((metric) => chart(metric, byId("axis").value)));
}

function setUpCurves() {
  offer("axis", Object.entries(data.axes));
  offer("metric", Object.keys(data.curves).sort().map((metric) => [metric, metric]), data.metric);
  data.arms.forEach((name, arm) => {
    const swatch = make("span", { style: `border-top-color:${colourOf(arm)};border-top-style:${isDashed(arm) ? "dashed" : "solid"}` });
    const button = make("button", { "aria-pressed": true }, swatch, name);
    button.onclick = () => {
      if (!hidden.delete(arm)) hidden.add(arm);
      button.setAttribute("aria-pressed", !hidden.has(arm));
      drawCurves();
    };
    byId("legend").append(button);
  });
  byId("axis").onchange = byId("metric").onchange = drawCurves;
  drawCurves();
}

// Rollouts

const GROUPS_AT_ONCE = 4;
const at = (value, index) => (Array.isArray(value) ? value[index] : value);
const verdictOf = (card) => (card.correct === undefined ? "" : card.correct ? "right" : "wrong");
const spanAt = (card, index) => (card.spans || []).find(([start, end]) => start <= index && index < end);
// In an episode that is one sequence, the turn that a token was sampled in, counted from 1. It is 0 for an observation.
const turnAt = (card, index) => card.turns.findIndex(([start, end]) => start <= index && index < end) + 1;
const ENDS = { turns: "out of turns", tokens: "out of tokens", error: "the environment failed" };

// "right", "wrong", or for two answers "wrong to right" and the like. Replies in between are not answers.
function outcomeOf(cards) {
  const ends = unique([cards[0], cards.at(-1)]).map(verdictOf).filter(Boolean);
  return ends.join(" to ") || "no verdict";
}

function shade(value, full) {
  return value ? `rgba(${value > 0 ? "33,113,181" : "230,97,1"},${(0.1 + 0.5 * Math.min(Math.abs(value) / full, 1)).toFixed(2)})` : "";
}

function background(card, index, colour) {
  if (colour === "advantage") return shade(at(card.advantages, index) * at(card.mask, index), 2);
  if (colour === "span") return spanAt(card, index) ? "rgba(240,190,30,0.5)" : "";
  const gap = at(card.gaps?.[colour.slice("gap:".length)], index);
  return gap === null || gap === undefined ? "" : Math.abs(gap) < 0.02 ? "rgba(0,0,0,0.07)" : shade(gap, 1.5);
}

function describe(card, index) {
  const named = (values, what) => Object.entries(values || {}).filter(([, series]) => at(series, index) !== null).map(([name, series]) => `${what} of ${name}: ${at(series, index)}`);
  const span = spanAt(card, index);
  const credit = at(card.mask, index) ? `advantage: ${at(card.advantages, index)}` : "not trained";
  const turn = card.turns ? [turnAt(card, index) ? `turn ${turnAt(card, index)}` : "observation"] : [];
  return [...turn, credit, ...(span ? [`span: ${span[2]}`] : []), ...named(card.weights, "weight"), ...named(card.gaps, "gap")].join("\n");
}

// Text, with a thumbnail for each tag that has one. An image that was `seen` before, as each tile of it is, stays small.
function illustrated(text, seen = new Set()) {
  const images = data.rollouts[byId("run").value].images;
  return text.split(/(<image:[0-9a-f]+>)/).map((part, index) => {
    const key = part.slice("<image:".length, -1);
    if (index % 2 === 0 || !Object.hasOwn(images, key)) return part;
    const image = make("img", { src: images[key], alt: part, title: part, class: seen.has(key) ? "again" : "" });
    seen.add(key);
    return image;
  });
}

function drawCard(card, colour) {
  const seen = new Set();
  const tokens = card.tokens.map((piece, index) => {
    const token = make("span", { title: describe(card, index) }, illustrated(piece, seen));
    token.style.backgroundColor = background(card, index, colour);
    if (card.turns && !turnAt(card, index)) token.classList.add("observed");
    if (card.turns?.[card.pivot - 1]?.[0] === index) token.classList.add("pivot");
    return token;
  });
  const facts = [
    card.reward !== undefined && `reward ${number(card.reward)}`,
    card.turns && `${card.turns.length} turn(s)`,
    card.turn && `turn ${card.turn}`,
    card.pivot && `replayed from turn ${card.pivot}`,
    ENDS[card.ended],
    card.stopped === false && "cut off",
    ![card.mask].flat().some(Boolean) && "not trained",
    card.spans && `span: ${unique(card.spans.map((span) => span[2])).join(", ")}`,
  ];
  const verdict = make("span", { class: verdictOf(card) }, verdictOf(card));
  const teachers = Object.entries(card.teachers || {}).map(([name, text]) =>
    make("details", {}, make("summary", {}, `What ${name} saw`), make("div", { class: "text context" }, illustrated(text))));
  return make("div", { class: "card" },
    make("header", {}, make("b", {}, card.role), " ", verdict, facts.filter(Boolean).map((fact) => ` \u00b7 ${fact}`)),
    card.asked && make("div", { class: "text context" }, illustrated(card.asked)),
    make("div", { class: "text reply" }, tokens),
    card.feedback && make("div", { class: "note" }, illustrated(`Feedback: ${card.feedback}`)),
    teachers);
}

function drawGroup(group, colour) {
  const drawn = new Set();
  const cardAt = (index) => {
    if (drawn.has(index)) return make("div", { class: "card same" }, `The same ${group.cards[index].role}`);
    drawn.add(index);
    return drawCard(group.cards[index], colour);
  };
  const isLong = (chain) => chain.length > 1 || group.cards[chain[0]].tokens.length > 120;
  const chains = group.chains.map((chain) => make("div", { class: isLong(chain) ? "chain long" : "chain" }, chain.map(cardAt)));
  return make("div", { class: "group" },
    make("div", { class: "note" }, `Step ${group.step} \u00b7 ${group.problem}`),
    make("div", { class: "text context" }, illustrated(group.prompt)),
    make("div", { class: "chains" }, chains));
}

const outcomeIn = (group, chain) => outcomeOf(chain.map((index) => group.cards[index]));

function drawRollouts() {
  const [step, outcome, colour] = ["step", "outcome", "colour"].map((id) => byId(id).value);
  const left = data.rollouts[byId("run").value].groups
    .filter((group) => step === "all" || String(group.step) === step)
    .map((group) => ({ ...group, chains: group.chains.filter((chain) => outcome === "all" || outcomeIn(group, chain) === outcome) }))
    .filter((group) => group.chains.length);
  const keys = { advantage: "Blue tokens have a positive advantage, and orange ones a negative.", span: "Yellow tokens are in an annotator's span." };
  const key = keys[colour] || "The teacher finds blue tokens likelier than the student does, orange ones less likely, and grey ones as likely. It was not asked about the rest.";
  byId("key").textContent = left.length ? `${key} Hover over a token for its numbers.` : "No rollout on this page matches.";
  byId("groups").replaceChildren();
  byId("more").onclick = () => {
    byId("groups").append(...left.splice(0, GROUPS_AT_ONCE).map((group) => drawGroup(group, colour)));
    byId("more").hidden = !left.length;
  };
  byId("more").onclick();
}

function chooseRun() {
  const groups = data.rollouts[byId("run").value].groups, cards = groups.flatMap((group) => group.cards);
  const withAll = (values) => ["all", ...unique(values)].map((value) => [value, String(value)]);
  offer("step", withAll(groups.map((group) => group.step)));
  offer("outcome", withAll(groups.flatMap((group) => group.chains.map((chain) => outcomeIn(group, chain))).sort()));
  const gaps = unique(cards.flatMap((card) => Object.keys(card.gaps || {}))).map((term) => [`gap:${term}`, `teacher-student gap (${term})`]);
  offer("colour", [["advantage", "advantage"], ...(cards.some((card) => card.spans) ? [["span", "span"]] : []), ...gaps]);
  drawRollouts();
}

function setUpViewer() {
  if (!data.rollouts.length) {
    byId("viewer").querySelector(".controls").remove();
    byId("key").textContent = "None are on this page.";
    return;
  }
  offer("run", data.rollouts.map((run, index) => [index, run.name]));
  byId("run").onchange = chooseRun;
  byId("step").onchange = byId("outcome").onchange = byId("colour").onchange = drawRollouts;
  chooseRun();
}

setUpCurves();
setUpViewer();
