// Repeats a request for as long as a page is open and in sight.

const INTERVAL_MS = 2000;
/** A slow answer stretches the pause, so that a large broker is not kept busy by its console. */
const PAUSE_PER_WORK = 5;
const MAX_PAUSE_MS = 15_000;

/** Ends early if `signal` aborts. @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}

/** @param {AbortSignal} signal */
export async function untilVisible(signal) {
  while (document.hidden && !signal.aborted) await sleep(250, signal);
}

/**
 * Runs `step` now and again, never twice at once. Returns a function that brings the next run forward.
 * @param {AbortSignal} signal @param {() => Promise<void>} step @param {(error: unknown) => void} onError
 */
export function poll(signal, step, onError) {
  let hurry = new AbortController();
  signal.addEventListener("abort", () => hurry.abort());
  (async () => {
    while (!signal.aborted) {
      hurry = new AbortController();
      const began = performance.now();
      await step().catch((error) => signal.aborted || onError(error));
      const pause = Math.min((performance.now() - began) * PAUSE_PER_WORK, MAX_PAUSE_MS);
      await sleep(Math.max(INTERVAL_MS, pause), hurry.signal);
      await untilVisible(signal);
    }
  })();
  return () => hurry.abort();
}
