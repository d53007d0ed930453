// Line icons on a grid of 24.

import { svg } from "../lib/dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

const PATHS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  topics: "M4 6h16M4 12h16M4 18h10",
  groups: "M9 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM2 20c1-6 13-6 14 0M17 5c3 1 3 5 0 6M19 16c2 1 3 2 3 4",
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM8 7v.1M8 17v.1",
  balance: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  plus: "M12 5v14M5 12h14",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  play: "M7 5l12 7-12 7z",
  pause: "M8 5v14M16 5v14",
  close: "M6 6l12 12M18 6L6 18",
  warning: "M12 4l10 17H2zM12 10v5M12 18v.1",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  link: "M9 15l6-6M11 6l1-1a5 5 0 0 1 7 7l-1 1M13 18l-1 1a5 5 0 0 1-7-7l1-1",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  seek: "M5 5v14M19 5l-10 7 10 7z",
  previous: "M14 6l-6 6 6 6",
  next: "M10 6l6 6-6 6",
  exit: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  system: `${RING}M12 3v18M12 8h8M12 12h9M12 16h8`,
  light: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM12 2v2M12 20v2M2 12h2M20 12h2M5 5l1 1M18 18l1 1M5 19l1-1M18 6l1-1",
  dark: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
