// A mask over the flattened scan. An edit is the voxels that it flipped, so undoing flips them.

export class Mask {
  count = 0;
  version = 0; // rises with every change, so that views know when to redraw
  #done = [];
  #undone = [];
  #open = []; // flipped by the stroke under way
  #saved; // the last edit when the mask was saved
  #first = Infinity; // all set voxels lie between these, which spares scanning a whole volume
  #last = -1;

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
    if (this.voxels[index] === value) return;
    this.#flip(index);
    this.#open.push(index);
  }

  commit() {
    if (!this.#open.length) return;
    this.#done.push(Uint32Array.from(this.#open));
    this.#open = [];
    this.#undone.length = 0;
  }

  add(runs) {
    this.#fill(runs);
    this.commit();
  }

  replace(runs) {
    this.#fill(this.runs(), 0);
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
    const runs = [];
    const part = this.voxels.subarray(0, this.#last + 1);
    for (let start = part.indexOf(1, this.#first); start >= 0; ) {
      const after = part.indexOf(0, start);
      const stop = after < 0 ? part.length : after;
      runs.push(start, stop - start);
      start = part.indexOf(1, stop);
    }
    return runs;
  }

  /** Hand the runs to `write`. Edits made while it works still count as unsaved. */
  async save(write) {
    this.commit();
    const edit = this.#done.at(-1);
    await write(this.runs());
    this.#saved = edit;
  }

  #fill(runs, value = 1) {
    for (let run = 0; run < runs.length; run += 2) {
      for (let step = 0; step < runs[run + 1]; step++) this.set(runs[run] + step, value);
    }
  }

  #move(from, to) {
    this.commit();
    if (!from.length) return;
    to.push(from.pop());
    for (const index of to.at(-1)) this.#flip(index);
  }

  #flip(index) {
    this.count += (this.voxels[index] ^= 1) ? 1 : -1;
    this.#first = Math.min(this.#first, index);
    this.#last = Math.max(this.#last, index);
    this.version++;
  }
}
