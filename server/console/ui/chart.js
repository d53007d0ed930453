// Charts over time. The lines are an SVG that stretches to fit, and the labels are ordinary text.

import { h, patch, svg } from "../lib/dom.js";
import { clock, most } from "../lib/format.js";
/** @import { Point } from "../lib/types.js" */

const WIDTH = 1000;
const HEIGHT = 100;
const MIN_SPAN_MS = 10_000;

/** A round number, no less than `value`, whose half is round too. @param {number} value @param {boolean} binary */
function ceiling(value, binary) {
  if (value <= 2) return 2;
  if (binary) return 2 ** Math.ceil(Math.log2(value));
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** @param {Point[]} points @param {number} from @param {number} to @param {number} top @param {number} colour */
function line(points, from, to, top, colour) {
  const xs = points.map(([time]) => ((WIDTH * (time - from)) / (to - from || 1)).toFixed(1));
  const path = points.map(([, value], index) => `${xs[index]} ${(HEIGHT * (1 - value / top)).toFixed(1)}`).join("L");
  return svg("g", { class: `series-${colour}` }, points.length > 0 && [
    svg("path", { class: "area", d: `M${xs[0]} ${HEIGHT}L${path}V${HEIGHT}z` }),
    svg("path", { class: "line", d: `M${path}` }),
    svg("path", { class: "line tip", d: `M${path.split("L").at(-1)}h0` }),
  ]);
}

/** @param {string} kind @param {Node[]} lines */
const canvas = (kind, ...lines) =>
  svg("svg", { class: kind, viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" }, lines);

/** @param {Point[]} points */
export function sparkline(points) {
  const top = most(points, ([, value]) => value) * 1.1 || 1;
  return canvas("sparkline", line(points, points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0, top, 0));
}

/** The legend gives the latest values, or those under the pointer, or those picked with the arrow keys. */
export class Chart {
  /** @type {Point[][]} Every series has the same times. */
  #series = [[]];
  /** @type {number | undefined} */
  #pickedTime;
  #from = 0;
  #to = 1;
  #options;
  #plot;
  #lines = canvas("lines");
  #cursor = h("div", { class: "cursor", hidden: true });
  #legend = h("div", { class: "legend" });
  #values = h("div", { class: "y-axis", "aria-hidden": "true" });
  #times = h("div", { class: "x-axis", "aria-hidden": "true" });

  /**
   * @param {{ title: string, names: string[], format: (value: number) => string,
   *   scale?: "bytes" | "time" }} options
   */
  constructor(options) {
    this.#options = options;
    this.#plot = h("div", {
      class: "plot", tabindex: 0, role: "img", "aria-label": `${options.title}. The arrow keys move through time.`,
      onpointermove: (event) => this.#point(event),
      onkeydown: (event) => this.#step(event),
      onpointerleave: () => this.#pick(undefined),
      onblur: () => this.#pick(undefined),
    }, this.#lines, this.#cursor);
    this.element = h("section", { class: "card chart", "aria-label": options.title },
      h("div", { class: "chart-head" }, h("h2", {}, options.title), this.#legend),
      h("div", { class: "chart-body" }, this.#values, this.#plot, this.#times));
  }

  /** @param {Point[][]} series */
  update(...series) {
    const { format, scale } = this.#options;
    this.#series = series;
    this.#to = series[0].at(-1)?.[0] ?? Date.now();
    this.#from = Math.min(series[0][0]?.[0] ?? Infinity, this.#to - MIN_SPAN_MS);
    const peak = most(series.flat(), ([, value]) => value);
    const unit = scale === "time" ? ([86_400_000, 3_600_000, 60_000].find((it) => it <= peak) ?? 1000) : 1;
    const top = unit * ceiling(peak / unit, scale === "bytes");
    patch(this.#lines, series.map((points, index) => line(points, this.#from, this.#to, top, index)).reverse());
    patch(this.#values, [top, top / 2, 0].map((value) => h("span", {}, format(value))));
    patch(this.#times, [this.#from, (this.#from + this.#to) / 2, this.#to].map((time) => h("span", {}, clock(time))));
    this.#pick(this.#pickedTime);
  }

  /** The index of the point nearest to `time`, or else of the last. @param {number | undefined} time */
  #indexAt(time) {
    const [points] = this.#series;
    if (time === undefined) return points.length - 1;
    return points.reduce((best, [at], index) => (Math.abs(at - time) < Math.abs(points[best][0] - time) ? index : best), 0);
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const { left, width } = this.#plot.getBoundingClientRect();
    this.#pick(this.#from + ((event.clientX - left) / width) * (this.#to - this.#from));
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const point = step && this.#series[0][this.#indexAt(this.#pickedTime) + step];
    if (point) this.#pick(point[0]);
  }

  /** @param {number | undefined} time */
  #pick(time) {
    this.#pickedTime = time;
    const index = this.#indexAt(time);
    const at = time === undefined ? undefined : this.#series[0][index]?.[0];
    this.#cursor.hidden = at === undefined;
    if (at !== undefined) this.#cursor.style.left = `${(100 * (at - this.#from)) / (this.#to - this.#from)}%`;
    const entries = this.#series.map((points, colour) =>
      h("span", { class: `entry series-${colour}` },
        this.#options.names[colour], h("strong", {}, points[index] ? this.#options.format(points[index][1]) : "–")));
    patch(this.#legend, at !== undefined && h("span", {}, clock(at)), entries);
  }
}
