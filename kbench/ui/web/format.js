export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function special(value) {
  if (Number.isNaN(value)) return "NaN";
  return value > 0 ? "Inf" : "-Inf";
}

/** A few digits, for scales and errors. */
export function brief(value) {
  if (!Number.isFinite(value)) return special(value);
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e5)) return value.toExponential(1).replace(/\.0(?=e)|\+/g, "");
  return String(Number(value.toPrecision(3)));
}

/**
 * Formats an element of a patch's column in the fewest digits that identify it. If `bytes` is 4, a float64 is
 * cut to a few more digits than a float32 has.
 */
export function exactly(patch, name, at, bytes) {
  const columns = Object.keys(patch).filter((key) => key.split(" ")[0] === name);
  const parts = columns.map((key) => exact(patch[key], at, bytes));
  return parts.length > 1 ? `(${parts.join(", ")})` : parts[0];
}

function exact(column, at, bytes) {
  const value = column[at];
  if (typeof value === "bigint") return String(value);
  if (!Number.isFinite(value)) return special(value);
  if (Object.is(value, -0)) return "-0";
  let shortest = bytes === 4 ? Number(value.toPrecision(9)) : value;
  if (column instanceof Float32Array) {
    let digits = 1;
    while (Math.fround(Number(value.toPrecision(digits))) !== value) digits += 1;
    shortest = Number(value.toPrecision(digits));
  }
  const size = Math.abs(shortest);
  return size !== 0 && (size < 1e-4 || size >= 1e16) ? shortest.toExponential() : String(shortest);
}

export function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return seconds >= 1e-3 ? `${brief(seconds * 1e3)} ms` : `${brief(seconds * 1e6)} µs`;
}

export const subscript = (array, index) => (array.scalar ? array.name : `${array.name}[${index.join(", ")}]`);

/** A linear block or thread id as CUDA's (x, y, z), or as a plain number where the launch has one axis. */
export function coordinates(id, [x, y, z]) {
  if (y === 1 && z === 1) return String(id);
  return `(${id % x}, ${Math.floor(id / x) % y}, ${Math.floor(id / (x * y))})`;
}

export const threadName = (launch, block, thread) =>
  `block ${coordinates(block, launch.grid)}, thread ${coordinates(thread, launch.block)}`;

/** The launch at a position in the run, as the list of launches calls it. Empty if the run has no list. */
export function launchName(run, position) {
  const { number, name } = run.launches[position];
  if (!run.launchList) return "";
  return number === null ? name : `launch ${number}, ${name}`;
}

export const fileName = (path) => path.split(/[\\/]/).at(-1);

/** A line by its number alone, if it is in the file `home`. */
export const lineName = ({ file, line }, home) =>
  !file || file === home ? `line ${line}` : `${fileName(file)}:${line}`;

/** The file whose lines need no name: that of the run's only launch. */
export const homeOf = ({ launchList, launches, file }) => (launchList ? null : (launches[0].file ?? file));
