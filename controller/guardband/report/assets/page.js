"use strict";
const AXIS = {
  gridcolor: "#edf0f4", zerolinecolor: "#c9d0da", automargin: true, ticklabelstandoff: 4,
  exponentformat: "e",
};
const TEMPLATE = {
  layout: {
    colorway: COLOURS,
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2430" },
    margin: { l: 72, r: 24, t: 10, b: 32 },
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 1.02, yanchor: "bottom" },
    hoverlabel: { namelength: -1 },
    xaxis: { ...AXIS, tickangle: 0 },
    yaxis: AXIS,
  },
};
// The button that would upload a plot to plotly's cloud has no place on an offline page.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "toImage"]],
};
// A page with hundreds of plots draws the rest as they scroll into view.
const DRAWN_AT_ONCE = 30;
// A finger that moves less than this, in pixels, has tapped.
const SWIPE = 24;

const scrolled = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting && !target.layout) draw(target);
  }
}, { rootMargin: "400px" });
const wayBack = document.querySelector(".way-back");

// Plots with the same meta.axis share a time axis, and traces with no x take meta.x.
// This holds the range of each such axis that is zoomed.
const zooms = new Map();

// Plotly writes into what it is given, so each drawing starts from the plot's own data block.
function draw(element) {
  const fresh = !element.layout;
  let { data, layout } = JSON.parse(element.figure);
  if (layout.meta?.x) {
    data = data.map((trace) => ({ x: layout.meta.x, ...trace }));
    const zoom = zooms.get(layout.meta.axis);
    if (zoom) layout.xaxis.range = [...zoom];
    if ((zoom || layout.meta.fit) && layout.yaxis.type !== "category") {
      layout.yaxis.range = fitted(data, layout.yaxis, layout.xaxis.range);
    }
    data = data.flatMap((trace, index) => (trace.fill ? shaded(data[index - 1], trace) : trace));
  }
  layout.legend = { uirevision: "kept" };
  Plotly.react(element, data, { template: TEMPLATE, ...layout }, CONFIG);
  if (fresh) listen(element);
}

// The range of the values between two times, with the ends of the lines that run into view.
function fitted(data, axis, [start, end]) {
  let [low, high] = axis.rangemode === "tozero" ? [0, 0] : [Infinity, -Infinity];
  for (const { x, y, mode } of data.filter((trace) => !trace.yaxis)) {
    const reach = mode === "markers" ? 0 : 1;
    y.forEach((value, i) => {
      const shown = (x[i + reach] ?? x[i]) >= start && (x[i - reach] ?? x[i]) <= end;
      if (shown && value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
    });
  }
  if (low > high) return undefined;
  const room = 0.08 * (high - low || Math.abs(high) || 1);
  return [low - room, high + room];
}

// Plotly would shade straight across a break in two lines, so each stretch gets its own outline.
function shaded(below, above) {
  const stretches = [[]];
  above.y.forEach((y, i) => {
    const stretch = stretches.at(-1);
    if (y === null || below.y[i] === null) return stretches.push([]);
    if (stretch.length && above.line.shape === "hv") stretch.push([i, i - 1]);
    if (stretch.length && above.line.shape === "vh") stretch.push([i - 1, i]);
    stretch.push([i, i]);
  });
  const edge = (trace, stretch) => stretch.map(([at, of]) => [trace.x[at], trace.y[of]]);
  const points = stretches.filter((stretch) => stretch.length).flatMap((stretch) => (
    [...edge(below, stretch), ...edge(above, stretch).reverse(), [null, null]]
  ));
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [
    { ...above, x, y, fill: "toself", mode: "lines", line: { width: 0 }, hoverinfo: "skip" },
    { ...above, fill: "none", showlegend: false },
  ];
}

function listen(element) {
  element.on("plotly_doubleclick", () => setTimeout(showAll));
  element.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes(".range"))) return;
    wayBack.hidden = false;
    if (!element.layout.meta?.x) return;
    zooms.set(element.layout.meta.axis, [...element.layout.xaxis.range]);
    redraw();
  });
  // Plotly would take every touch as a zoom. Up and down is left to the browser, to scroll.
  element.addEventListener("touchstart", (event) => event.stopPropagation(), true);
  element.addEventListener("pointerdown", (event) => (element.pressedAt = event.clientX));
  element.addEventListener("pointerup", (event) => {
    const ends = [element.pressedAt, event.clientX].sort((a, b) => a - b);
    if (event.pointerType === "touch" && ends[1] - ends[0] > SWIPE) zoomBetween(element, ends);
  });
}

function zoomBetween(element, pixels) {
  const box = element.querySelector(".nsewdrag").getBoundingClientRect();
  const [start, end] = element.layout.xaxis.range;
  const range = pixels.map((pixel) => start + ((end - start) * (pixel - box.left)) / box.width);
  Plotly.relayout(element, { "xaxis.range": range });
}

function redraw() {
  for (const element of document.querySelectorAll(".js-plotly-plot")) draw(element);
}

function showAll() {
  zooms.clear();
  wayBack.hidden = true;
  redraw();
}

function figureOf(element) {
  return element.querySelector("script").textContent;
}

function drawAll(root) {
  root.querySelectorAll(".plot").forEach((element, index) => {
    element.figure = figureOf(element);
    if (index < DRAWN_AT_ONCE) draw(element);
    else scrolled.observe(element);
  });
}

wayBack.querySelector("button").addEventListener("click", showAll);
drawAll(document);
