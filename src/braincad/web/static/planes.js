// The three ways to cut a scan. Its axes are 0 for slices (upwards), 1 for rows, 2 for columns.

export const PLANES = {
  axial: { title: "Axial", through: 0, across: 2, down: 1, flipped: false },
  coronal: { title: "Coronal", through: 1, across: 2, down: 0, flipped: true },
  sagittal: { title: "Sagittal", through: 2, across: 1, down: 0, flipped: true },
};

const OPPOSITE = { L: "R", R: "L", A: "P", P: "A", S: "I", I: "S" };

export const isVolume = (scan) => scan.shape[0] > 1;

export const indexOf = ({ shape }, [slice, row, column]) =>
  (slice * shape[1] + row) * shape[2] + column;

/** The middle of a mask's longest run, which lies in its bulk; undefined if it is empty. */
export function middleOf({ shape: [, rows, columns] }, runs) {
  if (!runs?.length) return;
  let longest = 0;
  for (let run = 2; run < runs.length; run += 2) {
    if (runs[run + 1] > runs[longest + 1]) longest = run;
  }
  const index = runs[longest] + (runs[longest + 1] >> 1);
  return [Math.floor(index / columns / rows), Math.floor(index / columns) % rows, index % columns];
}

/** One slice. Its pixel (x, y) lies at `start + x * stepX + y * stepY` of the flattened scan. */
export function cut(scan, { through, across, down, flipped }, level) {
  const strides = [scan.shape[1] * scan.shape[2], scan.shape[2], 1];
  const [width, height] = [scan.shape[across], scan.shape[down]];
  return {
    width,
    height,
    start: level * strides[through] + (flipped ? (height - 1) * strides[down] : 0),
    stepX: strides[across],
    stepY: flipped ? -strides[down] : strides[down],
  };
}

export function toPixel(scan, { across, down, flipped }, voxel) {
  return [voxel[across], flipped ? scan.shape[down] - 1 - voxel[down] : voxel[down]];
}

export function toVoxel(scan, { through, across, down, flipped }, level, [x, y]) {
  const voxel = [];
  voxel[through] = level;
  voxel[across] = x;
  voxel[down] = flipped ? scan.shape[down] - 1 - y : y;
  return voxel;
}

/** The patient's side at each edge. A plain picture gets none, and an assumption a "?". */
export function sides(scan, { across, down, flipped }) {
  const named = (letter) => (scan.oriented ? letter : isVolume(scan) ? `${letter}?` : "");
  const right = scan.towards[across];
  const bottom = flipped ? OPPOSITE[scan.towards[down]] : scan.towards[down];
  return {
    left: named(OPPOSITE[right]),
    right: named(right),
    top: named(OPPOSITE[bottom]),
    bottom: named(bottom),
  };
}
