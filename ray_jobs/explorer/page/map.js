// The map. Plotly is given only numbers and colours, since it would read a sentence as markup.

import { byId, element } from "./dom.js";

// Okabe and Ito's colours stay apart for colour-blind readers. Further labels get evenly spread hues.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const MOST_IN_LEGEND = 12;
const MOST_MATCHES = 8;
const ZOOMS = { "+": 0.7, "=": 0.7, "-": 1 / 0.7 };
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };

export class SentenceMap {
  constructor(points, labels, onChoose) {
    Object.assign(this, { points, onChoose, plot: byId("map"), cursor: [0, 0] });
    const hue = (at) => `hsl(${Math.round(at * 137.5) % 360}, 65%, ${35 + (at % 3) * 10}%)`;
    this.colours = new Map(labels.map((label, at) => [label, COLOURS[at] ?? hue(at)]));
    this.searched = points.texts.map((text, row) => `${text}\n${points.labels[row] ?? ""}`.toLowerCase());
    if (labels.length <= MOST_IN_LEGEND) {
      for (const [label, colour] of this.colours) {
        byId("legend").append(element("span", {}, element("b", { style: `color: ${colour}` }, "● "), label));
      }
    }
  }

  async start() {
    const axis = (values) => {
      const [low, high] = [Math.min(...values), Math.max(...values)];
      return { visible: false, range: [low - 0.05 * (high - low) - 0.01, high + 0.05 * (high - low) + 0.01] };
    };
    this.whole = () => ({ xaxis: axis(this.points.x), yaxis: axis(this.points.y) });
    const layout = { ...this.whole(), margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, dragmode: "pan", hovermode: "closest" };
    const config = { scrollZoom: true, displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
    await Plotly.newPlot(this.plot, this.traces(), layout, config);
    this.listen();
  }

  traces() {
    const { x, y, labels, real, missed } = this.points;
    const query = byId("search").value.trim().toLowerCase();
    const only = byId("only-label").value;
    const matching = [...x.keys()].filter((row) => this.searched[row].includes(query) && (!only || labels[row] === only));
    const filtered = Boolean(query || only);
    const trace = (rows, shown, marker) => ({
      type: "scattergl", mode: "markers", hoverinfo: "none", visible: shown, customdata: rows,
      x: rows.map((row) => x[row]), y: rows.map((row) => y[row]), marker,
    });
    const coloured = (rows, shown, plain, marker) =>
      trace(rows, shown, { color: rows.map((row) => this.colours.get(labels[row]) ?? plain), ...marker });
    const shown = (id) => byId(`show-${id}`).checked;
    this.describe(matching, filtered, query);
    return [
      { ...trace(filtered ? [...x.keys()] : [], true, { color: "#e4e7eb", size: 4 }), hoverinfo: "skip" },
      coloured(matching.filter((row) => row < real), shown("real"), "#7d9bb8", { size: filtered ? 7 : 4, opacity: 0.6 }),
      coloured(matching.filter((row) => row >= real), shown("generated"), "#d55e00", { size: 6, symbol: "diamond", line: { color: "#000", width: 0.6 } }),
      trace(missed, shown("missed"), { color: "#a40e26", size: 9, symbol: "circle-open" }),
    ];
  }

  describe(matching, filtered, query) {
    const { x, y, texts, real, missed } = this.points;
    const count = (number) => number.toLocaleString("en");
    const gaps = real ? ` ${Math.round((100 * missed.length) / real)}% of the training ones lie where none was generated.` : "";
    byId("count").textContent = filtered
      ? `${count(matching.length)} of ${count(x.length)} sentences match.`
      : `${count(real)} training and ${count(x.length - real)} generated sentences.${gaps}`;
    const link = (row) => element("button", { dir: "auto", onclick: () => this.choose([x[row], y[row]]) }, texts[row]);
    byId("matches").replaceChildren(...matching.slice(0, query ? MOST_MATCHES : 0).map((row) => element("li", {}, link(row))));
  }

  listen() {
    const { plot } = this;
    for (const id of ["search", "only-label", "show-real", "show-generated", "show-missed"]) {
      byId(id).addEventListener("input", () => {
        clearTimeout(this.redraw);
        this.redraw = setTimeout(() => Plotly.react(plot, this.traces(), plot.layout), 120);
      });
    }
    plot.on("plotly_hover", ({ points: [point], event }) => this.hover(point.customdata, event));
    plot.on("plotly_unhover", () => (byId("tooltip").hidden = true));
    // Plotly reports clicks on points only, and covers the page while a button is down, so the window is watched.
    plot.addEventListener("pointerdown", (down) => {
      const released = (up) => {
        if (Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < 4) this.choose(this.placeOf(up));
      };
      if (down.button === 0) window.addEventListener("pointerup", released, { once: true, capture: true });
    }, true);
    plot.addEventListener("keydown", (event) => this.press(event));
  }

  ranges() {
    return [this.plot.layout.xaxis.range, this.plot.layout.yaxis.range];
  }

  placeOf({ clientX, clientY }) {
    const box = this.plot.getBoundingClientRect();
    const shares = [(clientX - box.left) / box.width, (box.bottom - clientY) / box.height];
    return this.ranges().map(([low, high], axis) => low + shares[axis] * (high - low));
  }

  hover(row, { clientX, clientY }) {
    const { texts, labels, real } = this.points;
    const [tooltip, box] = [byId("tooltip"), this.plot.getBoundingClientRect()];
    const about = [row < real ? "training" : "generated", labels[row]].filter(Boolean).join(", ");
    tooltip.replaceChildren(texts[row], element("br"), element("small", {}, about));
    tooltip.hidden = false;
    tooltip.style.left = `${Math.max(0, Math.min(clientX - box.left + 12, box.width - tooltip.offsetWidth))}px`;
    tooltip.style.top = `${clientY - box.top + 14}px`;
  }

  press(event) {
    const ranges = this.ranges();
    if (event.ctrlKey || event.metaKey) return;
    if (event.key in MOVES) {
      this.mark(this.cursor.map((at, axis) => at + (MOVES[event.key][axis] * (ranges[axis][1] - ranges[axis][0])) / 40));
      if (ranges.some(([low, high], axis) => this.cursor[axis] < low || this.cursor[axis] > high)) this.zoom(1);
    } else if (event.key in ZOOMS) this.zoom(ZOOMS[event.key]);
    else if (event.key === "0") Plotly.relayout(this.plot, this.whole());
    else if (event.key === "Enter") this.choose(this.cursor);
    else return;
    event.preventDefault();
  }

  zoom(factor) {
    const [x, y] = this.ranges().map(([low, high], axis) => [-1, 1].map((side) => this.cursor[axis] + (side * factor * (high - low)) / 2));
    Plotly.relayout(this.plot, { "xaxis.range": x, "yaxis.range": y });
  }

  choose(place) {
    this.onChoose(place);
    this.mark(place);
  }

  // Moves the cursor, and draws the line through `path`.
  mark(place, path = []) {
    this.cursor = place;
    const ring = { type: "circle", xsizemode: "pixel", ysizemode: "pixel", xanchor: place[0], yanchor: place[1], x0: -9, x1: 9, y0: -9, y1: 9, line: { color: "#000", width: 3 } };
    const line = { type: "path", path: `M${path.join("L")}`, line: { color: "#000", width: 1.5, dash: "dot" } };
    Plotly.relayout(this.plot, { shapes: path.length ? [ring, line] : [ring] });
  }
}
