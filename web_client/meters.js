// Falling slowly keeps the bars from flickering between syllables.
const FALL_PER_MS = 0.002;

/** Draws both sides' levels until the call is over. */
export function animateMeters(call, callerBar, agentBar) {
  const bars = { caller: callerBar, agent: agentBar };
  const shown = { caller: 0, agent: 0 };
  let previousTime = performance.now();

  function draw(time) {
    const over = call.state === "idle";
    const fall = Math.max(0, time - previousTime) * FALL_PER_MS;
    previousTime = time;
    for (const [side, level] of Object.entries(call.levels)) {
      shown[side] = over ? 0 : Math.max(level, shown[side] - fall);
      bars[side].style.setProperty("--level", shown[side].toFixed(2));
    }
    if (!over) requestAnimationFrame(draw);
  }
  requestAnimationFrame(draw);
}
