// Colours are packed as canvas pixels. The palette comes from kbench/ui/inspecting/palette.py.

export const STATE = { ok: 0, wrong: 1, nan: 2, inf: 3, unwritten: 4, notRun: 5 };

/** In snapshots from the first release, a patch of writers has no states. All its elements ran. */
export const hasRun = (patch, at) => patch.state?.[at] !== STATE.notRun;

function pack(hex) {
  const rgb = Number.parseInt(hex.slice(1), 16);
  return (0xff000000 | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16)) >>> 0;
}

export const css = (pixel) => `rgb(${pixel & 0xff} ${(pixel >> 8) & 0xff} ${(pixel >> 16) & 0xff})`;

export const faded = (pixel) => ((pixel & 0xffffff) | 0x30000000) >>> 0;

export function packPalette(palette) {
  const packed = ([name, colours]) => [name, Array.isArray(colours) ? colours.map(pack) : pack(colours)];
  return Object.fromEntries(Object.entries(palette).map(packed));
}

const pick = (ramp, share) => ramp[Math.max(0, Math.min(ramp.length - 1, Math.floor(share * ramp.length)))];

/** How far along a scale a value lies, from 0 to 1. */
export function shareOf({ low, high, log }, value) {
  return log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low);
}

export function valueAt({ low, high, log }, share) {
  return log ? low * (high / low) ** share : low + (high - low) * share;
}

/** A function from a value to its colour. The ratio has two ramps, which meet at the tolerance. */
export function colourScale(scale, palette) {
  if (scale.field !== "ratio") return (value) => pick(palette.values, shareOf(scale, value) || 0);
  return (value) =>
    value > 1
      ? pick(palette.beyond, Math.log(value) / Math.log(scale.high))
      : pick(palette.within, 1 - Math.log(value) / Math.log(scale.low));
}
