// What is drawn over a slice. `place` is the DOMMatrix from its pixels to the screen's.

export const PROPOSAL = "#7dffd9";
const GUIDE = "#62b4f5";

/** The inside and the border of each label in one slice, along the edges of its pixels. */
export function trace(slice, mask) {
  const traced = new Map();
  const { width, height, start, stepX, stepY } = slice;
  const voxels = mask?.voxels;
  for (let y = 0; mask?.count && y < height; y++) {
    for (let x = 0, index = start + y * stepY, left = 0; x < width; x++, index += stepX) {
      const label = voxels[index];
      if (!label) continue;
      if (!traced.has(label)) traced.set(label, { inside: new Path2D(), border: new Path2D() });
      const { inside, border } = traced.get(label);
      if (y === 0 || voxels[index - stepY] !== label) edge(border, x, y, 1, 0);
      if (y === height - 1 || voxels[index + stepY] !== label) edge(border, x, y + 1, 1, 0);
      if (x === 0 || voxels[index - stepX] !== label) edge(border, (left = x), y, 0, 1);
      if (x === width - 1 || voxels[index + stepX] !== label) {
        edge(border, x + 1, y, 0, 1);
        inside.rect(left, y, x + 1 - left, 1);
      }
    }
  }
  return traced;
}

function edge(path, x, y, right, down) {
  path.moveTo(x, y);
  path.lineTo(x + right, y + down);
}

/** An `inset` border keeps to its own side, so that both show where two labels meet. */
export function drawMask(context, place, { inside, border }, colour, fill, inset = false) {
  const [area, line, width] = [placed(inside, place), placed(border, place), inset ? 3 : 1.5];
  context.save();
  Object.assign(context, { fillStyle: colour, globalAlpha: fill }).fill(area);
  context.globalAlpha = 1;
  if (inset) context.clip(area);
  // A dark rim keeps a bare line apart from the colours beneath it.
  if (!fill) stroke(context, line, "#000", width + 1.5);
  stroke(context, line, colour, width);
  context.restore();
}

export function drawBox(context, place, [x0, y0], [x1, y1]) {
  const box = new Path2D();
  box.rect(Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0) + 1, Math.abs(y1 - y0) + 1);
  stroke(context, placed(box, place), "#fff", 1.5, [4, 5]);
}

export function drawBrush(context, place, [x, y], [radiusX, radiusY]) {
  const ring = new Path2D();
  ring.ellipse(x + 0.5, y + 0.5, radiusX, radiusY, 0, 0, 2 * Math.PI);
  stroke(context, placed(ring, place), "#fff", 1);
}

/** Four arms, from `gap` to `reach` screen pixels away, which leave the point itself clear. */
export function drawCross(context, place, [x, y], gap, reach, opacity) {
  const centre = place.transformPoint({ x: x + 0.5, y: y + 0.5 });
  const arms = new Path2D();
  for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    arms.moveTo(centre.x + right * gap, centre.y + down * gap);
    arms.lineTo(centre.x + right * reach, centre.y + down * reach);
  }
  context.globalAlpha = opacity;
  stroke(context, arms, GUIDE, 1 + opacity / 2);
  context.globalAlpha = 1;
}

// Paths are moved rather than the context, so that lines keep their width at any zoom.
function placed(path, place) {
  const moved = new Path2D();
  moved.addPath(path, place);
  return moved;
}

function stroke(context, path, strokeStyle, lineWidth, dashes = []) {
  Object.assign(context, { strokeStyle, lineWidth, lineCap: "square" }).setLineDash(dashes);
  context.stroke(path);
}
