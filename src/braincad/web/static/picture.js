// A slice becomes pixels: windowed grey values, tinted by the structures and the evidence map.

const FOR = [255, 140, 0]; // as in the reports
const AGAINST = [40, 140, 255];
const FAINT = 16; // of 127; weaker evidence is left out, so that the anatomy stays readable
const OPACITY = 0.6; // of the strongest evidence
const STRUCTURE_OPACITY = 0.35;

/** The window in the scan's own values. */
export function windowOf({ scan, width, level }) {
  const [black, white] = scan.windows[scan.contrast - 1];
  return { width: width * (white - black), level: black + level * (white - black) };
}

export function paintSlice(canvas, slice, voxels, { width, level }, map, anatomy) {
  const image = new ImageData(slice.width, slice.height);
  const { data } = image;
  const [black, gain] = [level - width / 2, 255 / width];
  for (let y = 0, at = 0; y < slice.height; y++) {
    let index = slice.start + y * slice.stepY;
    for (let x = 0; x < slice.width; x++, at += 4, index += slice.stepX) {
      data[at] = data[at + 1] = data[at + 2] = (voxels[index] - black) * gain;
      data[at + 3] = 255;
      const structure = anatomy?.byValue[anatomy.labels[index]];
      if (structure) tint(data, at, structure.colour, STRUCTURE_OPACITY);
      if (map) tintByEvidence(data, at, map[index]);
    }
  }
  Object.assign(canvas, { width: slice.width, height: slice.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function tintByEvidence(data, at, evidence) {
  const share = (OPACITY * (Math.abs(evidence) - FAINT)) / (127 - FAINT);
  if (share > 0) tint(data, at, evidence > 0 ? FOR : AGAINST, share);
}

function tint(data, at, colour, share) {
  for (let part = 0; part < 3; part++) data[at + part] += share * (colour[part] - data[at + part]);
}
