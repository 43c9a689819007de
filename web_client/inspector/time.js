/** Seconds as m:ss, with as many decimals as asked for. */
export function clock(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const rest = (rounded % 60).toFixed(decimals);
  return `${Math.floor(rounded / 60)}:${rest.padStart(decimals ? decimals + 3 : 2, "0")}`;
}
