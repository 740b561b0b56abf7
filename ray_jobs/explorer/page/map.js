// The map. Plotly is given only numbers and colours, since it would read a sentence as markup.

import { byId, element } from "./dom.js";

// Okabe and Ito's colours stay apart for colour-blind readers. Further labels get evenly spread hues.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const MOST_IN_LEGEND = 12;
const CLICK_PIXELS = 4;
const ZOOMS = { "+": 0.7, "=": 0.7, "-": 1 / 0.7 };
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };

export class SentenceMap {
  constructor(points, labels, onChoose) {
    Object.assign(this, { points, onChoose, plot: byId("map"), cursor: [0, 0] });
    const hue = (at) => `hsl(${Math.round(at * 137.5) % 360}, 65%, ${35 + (at % 3) * 10}%)`;
    this.colours = new Map(labels.map((label, at) => [label, COLOURS[at] ?? hue(at)]));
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
    const config = { scrollZoom: true, displayModeBar: false, doubleClick: false, showTips: false };
    await Plotly.newPlot(this.plot, [], layout, config);
    this.listen();
    this.listenForPinches();
  }

  // Draws these rows, over the others in grey if `filtered`. Returns how many are training points, and how many of those are missed.
  draw(rows, filtered, withRings) {
    const { x, y, labels, real } = this.points;
    const training = new Set(rows.filter((row) => row < real));
    const missed = this.points.missed.filter((row) => training.has(row));
    const trace = (rows, marker) => ({
      type: "scattergl", mode: "markers", hoverinfo: "none", customdata: rows,
      x: rows.map((row) => x[row]), y: rows.map((row) => y[row]), marker,
    });
    const coloured = (rows, plain, marker) => trace(rows, { color: rows.map((row) => this.colours.get(labels[row]) ?? plain), ...marker });
    const traces = [
      { ...trace(filtered ? [...x.keys()] : [], { color: "#e4e7eb", size: 4 }), hoverinfo: "skip" },
      coloured([...training], "#7d9bb8", { size: filtered ? 7 : 4, opacity: 0.6 }),
      coloured(rows.filter((row) => row >= real), "#d55e00", { size: 6, symbol: "diamond", line: { color: "#000", width: 0.6 } }),
      trace(withRings ? missed : [], { color: "#a40e26", size: 9, symbol: "circle-open" }),
    ];
    Plotly.react(this.plot, traces, this.plot.layout);
    return { real: training.size, missed: missed.length };
  }

  listen() {
    const { plot } = this;
    new ResizeObserver(() => Plotly.Plots.resize(plot)).observe(byId("frame"));
    const [closer, farther, reset] = byId("zoom").children;
    closer.onclick = () => this.zoom(ZOOMS["+"], this.centre());
    farther.onclick = () => this.zoom(ZOOMS["-"], this.centre());
    reset.onclick = () => Plotly.relayout(plot, this.whole());
    byId("zoom").hidden = false;
    plot.on("plotly_hover", ({ points: [point], event }) => this.hover(point.customdata, event));
    plot.on("plotly_unhover", () => (byId("tooltip").hidden = true));
    // Plotly is not told that the pointer has left during a drag, and afterwards repeats its last hover.
    for (const type of ["pointermove", "pointerdown"]) {
      addEventListener(type, (event) => {
        this.pointerIsOutside = !this.inView(this.placeOf(event));
        if (this.pointerIsOutside) byId("tooltip").hidden = true;
      }, true);
    }
    // Plotly reports clicks on points only, and covers the page while a button is down, so the window is watched.
    plot.addEventListener("pointerdown", (down) => {
      this.pressed = down.isPrimary && down.button === 0 ? down : null;
    }, true);
    addEventListener("pointerup", (up) => {
      const down = this.pressed;
      this.pressed = null;
      if (down && Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < CLICK_PIXELS) this.choose(this.placeOf(up));
    }, true);
    plot.addEventListener("keydown", (event) => this.press(event));
  }

  // Plotly would take two fingers for a drag, so it is not told that they move.
  listenForPinches() {
    let before = null;
    const pinch = (event) => {
      if (event.touches.length !== 2) return;
      event.preventDefault();
      event.stopPropagation();
      const [one, other] = event.touches;
      const gap = Math.max(1, Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY));
      const between = { clientX: (one.clientX + other.clientX) / 2, clientY: (one.clientY + other.clientY) / 2 };
      if (event.type === "touchmove" && before) this.zoom(before / gap, this.placeOf(between));
      before = gap;
    };
    for (const type of ["touchstart", "touchmove"]) this.plot.addEventListener(type, pinch, { capture: true, passive: false });
  }

  ranges() {
    return [this.plot.layout.xaxis.range, this.plot.layout.yaxis.range];
  }

  centre() {
    return this.ranges().map(([low, high]) => (low + high) / 2);
  }

  placeOf({ clientX, clientY }) {
    const box = this.plot.getBoundingClientRect();
    const shares = [(clientX - box.left) / box.width, (box.bottom - clientY) / box.height];
    return this.ranges().map(([low, high], axis) => low + shares[axis] * (high - low));
  }

  inView(place) {
    return this.ranges().every(([low, high], axis) => low < place[axis] && place[axis] < high);
  }

  hover(row, { clientX, clientY }) {
    if (this.pointerIsOutside) return;
    const { texts, labels, real } = this.points;
    const [tooltip, box] = [byId("tooltip"), this.plot.getBoundingClientRect()];
    const about = [row < real ? "training" : "generated", labels[row]].filter(Boolean).join(", ");
    tooltip.replaceChildren(texts[row], element("br"), element("small", {}, about));
    tooltip.hidden = false;
    tooltip.style.left = `${Math.max(0, Math.min(clientX - box.left + 12, box.width - tooltip.offsetWidth))}px`;
    const below = clientY - box.top + 14;
    tooltip.style.top = `${below + tooltip.offsetHeight < box.height ? below : below - 28 - tooltip.offsetHeight}px`;
  }

  press(event) {
    const ranges = this.ranges();
    if (event.ctrlKey || event.metaKey) return;
    if (event.key in MOVES) {
      this.mark(this.cursor.map((at, axis) => at + (MOVES[event.key][axis] * (ranges[axis][1] - ranges[axis][0])) / 40));
    } else if (event.key in ZOOMS) this.zoom(ZOOMS[event.key], this.cursor);
    else if (event.key === "0") Plotly.relayout(this.plot, this.whole());
    else if (event.key === "Enter") this.choose(this.cursor);
    else return;
    event.preventDefault();
  }

  // Scales the ranges by `factor`, and leaves the place `fixed` where it is on the screen.
  zoom(factor, fixed) {
    const [x, y] = this.ranges().map((range, axis) => range.map((end) => fixed[axis] + factor * (end - fixed[axis])));
    Plotly.relayout(this.plot, { "xaxis.range": x, "yaxis.range": y });
  }

  choose(place) {
    this.onChoose(place);
    this.mark(place);
  }

  eraseMark() {
    Plotly.relayout(this.plot, { shapes: [] });
  }

  erasePath() {
    if (this.plot.layout.shapes?.length > 1) this.eraseMark();
  }

  // Moves the cursor, and draws the line through `path`. If the cursor would be out of view, the view is centred on it.
  mark(place, path = []) {
    this.cursor = place;
    const ring = { type: "circle", xsizemode: "pixel", ysizemode: "pixel", xanchor: place[0], yanchor: place[1], x0: -9, x1: 9, y0: -9, y1: 9, line: { color: "#000", width: 3 } };
    const line = { type: "path", path: `M${path.join("L")}`, line: { color: "#000", width: 1.5, dash: "dot" } };
    const [x, y] = this.ranges().map((range, axis) => range.map((end) => end + place[axis] - this.centre()[axis]));
    const view = this.inView(place) ? {} : { "xaxis.range": x, "yaxis.range": y };
    Plotly.relayout(this.plot, { shapes: path.length ? [ring, line] : [ring], ...view });
  }
}
