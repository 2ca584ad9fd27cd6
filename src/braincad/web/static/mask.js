// Labels over the flattened scan, with 0 for background. An edit is the spans that it changed.
// A span is the [start, stop, before, after] of some voxels that are all alike.
// An outline is the server's { runs, labels }: [start, length, ...] and the label of each run.

export class Mask {
  counts = new Uint32Array(256); // the voxels of each label
  version = 0; // rises with every change, so that views know when to redraw
  #done = [];
  #undone = [];
  #open = []; // changed by the stroke under way
  #saved; // the last edit when the mask was saved
  #start = Infinity; // all labels lie between these, which spares scanning a whole volume
  #stop = 0;

  constructor(size, outline = { runs: [], labels: [] }) {
    this.voxels = new Uint8Array(size);
    this.counts[0] = size;
    this.#fillAll(outline);
    this.#open = [];
  }

  /** The number of voxels that have a label. */
  get count() {
    return this.voxels.length - this.counts[0];
  }

  /** The labels that it has, in order. */
  get labels() {
    return [...this.counts.keys()].filter((label) => label && this.counts[label]);
  }

  get canUndo() {
    return this.#done.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  get unsaved() {
    return this.#open.length > 0 || this.#done.at(-1) !== this.#saved;
  }

  /** Like `erase`, it is part of an edit, which `commit` ends. */
  paint(index, label, keepOthers = false) {
    if (!(keepOthers && this.voxels[index])) this.#change(index, index + 1, label);
  }

  erase(index, label) {
    if (this.voxels[index] === label) this.#change(index, index + 1, 0);
  }

  commit() {
    if (!this.#open.length) return;
    this.#done.push(this.#open);
    this.#open = [];
    this.#undone.length = 0;
  }

  add(runs, label, keepOthers = false) {
    for (let run = 0; run < runs.length; run += 2) {
      this.#fill(runs[run], runs[run + 1], label, keepOthers);
    }
    this.commit();
  }

  /** Make `runs` all that has `label`. */
  replace(runs, label, keepOthers = false) {
    for (const [start, stop] of this.#filled([label])) this.#change(start, stop, 0);
    this.add(runs, label, keepOthers);
  }

  replaceAll(outline) {
    for (const [start, stop] of this.#filled(this.labels)) this.#change(start, stop, 0);
    this.#fillAll(outline);
    this.commit();
  }

  undo() {
    this.commit();
    if (!this.canUndo) return;
    this.#undone.push(this.#done.pop());
    // Its spans may overlap, so they are retraced in order.
    for (const [start, stop, before] of this.#undone.at(-1).toReversed()) {
      this.#write(start, stop, before);
    }
  }

  redo() {
    this.commit();
    if (!this.canRedo) return;
    this.#done.push(this.#undone.pop());
    for (const [start, stop, , after] of this.#done.at(-1)) this.#write(start, stop, after);
  }

  outline() {
    const spans = this.#filled(this.labels);
    return {
      runs: spans.flatMap(([start, stop]) => [start, stop - start]),
      labels: spans.map(([start]) => this.voxels[start]),
    };
  }

  /** Hand the outline to `write`. Edits made while it works still count as unsaved. */
  async save(write) {
    this.commit();
    const edit = this.#done.at(-1);
    await write(this.outline());
    this.#saved = edit;
  }

  /** The [start, stop] of each stretch of one of `labels`. */
  #filled(labels) {
    const [spans, part] = [[], this.voxels.subarray(0, this.#stop)];
    for (const label of labels) {
      for (let from = part.indexOf(label, this.#start); from >= 0; ) {
        spans.push([from, this.#endOfSpan(from, this.#stop)]);
        from = part.indexOf(label, spans.at(-1)[1]);
      }
    }
    return spans;
  }

  #endOfSpan(start, limit) {
    let stop = start + 1;
    while (stop < limit && this.voxels[stop] === this.voxels[start]) stop++;
    return stop;
  }

  #fillAll({ runs, labels }) {
    labels.forEach((label, run) => this.#fill(runs[2 * run], runs[2 * run + 1], label, false));
  }

  #fill(start, length, label, keepOthers) {
    for (let from = start, to; from < start + length; from = to) {
      to = this.#endOfSpan(from, start + length);
      if (!(keepOthers && this.voxels[from])) this.#change(from, to, label);
    }
  }

  #change(start, stop, label) {
    if (this.voxels[start] === label) return;
    this.#open.push([start, stop, this.voxels[start], label]);
    this.#write(start, stop, label);
  }

  #write(start, stop, label) {
    this.counts[this.voxels[start]] -= stop - start;
    this.counts[label] += stop - start;
    this.voxels.fill(label, start, stop);
    this.#start = Math.min(this.#start, start);
    this.#stop = Math.max(this.#stop, stop);
    this.version++;
  }
}
