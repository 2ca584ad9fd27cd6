// A mask over the flattened scan. An edit is the spans that it flipped, so undoing flips them.
// A span is the [start, stop] of some voxels that are all alike.

export class Mask {
  count = 0;
  version = 0; // rises with every change, so that views know when to redraw
  #done = [];
  #undone = [];
  #open = []; // flipped by the stroke under way
  #saved; // the last edit when the mask was saved
  #start = Infinity; // all set voxels lie between these, which spares scanning a whole volume
  #stop = 0;

  constructor(size, runs = []) {
    this.voxels = new Uint8Array(size);
    this.#fill(runs);
    this.#open = [];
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

  /** Part of an edit, which `commit` ends. */
  set(index, value) {
    if (this.voxels[index] !== value) this.#change([index, index + 1]);
  }

  commit() {
    if (!this.#open.length) return;
    this.#done.push(this.#open);
    this.#open = [];
    this.#undone.length = 0;
  }

  add(runs) {
    this.#fill(runs);
    this.commit();
  }

  replace(runs) {
    for (const span of this.#filled()) this.#change(span);
    this.add(runs);
  }

  undo() {
    this.#move(this.#done, this.#undone);
  }

  redo() {
    this.#move(this.#undone, this.#done);
  }

  /** [start, length, start, length, ...] */
  runs() {
    return this.#filled().flatMap(([start, stop]) => [start, stop - start]);
  }

  /** Hand the runs to `write`. Edits made while it works still count as unsaved. */
  async save(write) {
    this.commit();
    const edit = this.#done.at(-1);
    await write(this.runs());
    this.#saved = edit;
  }

  #filled() {
    return this.#spans(1, this.#start, this.#stop);
  }

  /** The spans of `value` from `start` to `stop`. */
  #spans(value, start, stop) {
    const [spans, part] = [[], this.voxels.subarray(0, stop)];
    for (let from = part.indexOf(value, start); from >= 0; ) {
      const after = part.indexOf(1 - value, from);
      const to = after < 0 ? stop : after;
      spans.push([from, to]);
      from = part.indexOf(value, to);
    }
    return spans;
  }

  #fill(runs) {
    for (let run = 0; run < runs.length; run += 2) {
      for (const span of this.#spans(0, runs[run], runs[run] + runs[run + 1])) this.#change(span);
    }
  }

  #change(span) {
    this.#flip(span);
    this.#open.push(span);
  }

  #move(from, to) {
    this.commit();
    if (!from.length) return;
    to.push(from.pop().reverse()); // its spans may overlap, so they are retraced in order
    for (const span of to.at(-1)) this.#flip(span);
  }

  #flip([start, stop]) {
    const value = 1 - this.voxels[start];
    this.voxels.fill(value, start, stop);
    this.count += value ? stop - start : start - stop;
    this.#start = Math.min(this.#start, start);
    this.#stop = Math.max(this.#stop, stop);
    this.version++;
  }
}
