// Draws a kernel's trace on a canvas, with a lane for each engine. The view is kept in the URL.

const LABELS = 64, AXIS = 24, LANE = 44, BAR = 32; // pixels
const HUES = 9; // the last is for all the rarer instructions
const NARROWEST = 0.002; // microseconds

// A kind is one instruction on one engine.
function readLanes(columns, end) {
  const lanes = columns.map(readLane);
  const kinds = lanes.flatMap((lane) => lane.kinds).sort((a, b) => b.busy - a.busy);
  kinds.forEach((kind, n) => (kind.hue = Math.min(n, HUES - 1)));
  return { lanes, kinds, end, gaps: gapsIn(lanes, end) };
}

function readLane({ name, starts, lengths, which, instructions }) {
  const kinds = instructions.map((instruction) => ({ name: instruction, engine: name, busy: 0 }));
  const lane = { name, kinds, which, starts, ends: new Float64Array(starts.length), longest: 0 };
  for (let n = 0; n < starts.length; n++) {
    lane.ends[n] = starts[n] + lengths[n];
    lane.longest = Math.max(lane.longest, lengths[n]);
    kinds[which[n]].busy += lengths[n];
  }
  return lane;
}

// Where no engine has a slice: the launch, a wait on latency, or iterations that were extrapolated.
function gapsIn(lanes, end) {
  const gaps = [], next = lanes.map(() => 0);
  for (let reached = 0; reached < end; ) {
    const before = reached, least = end / 2000;
    lanes.forEach(({ starts, ends }, lane) => {
      for (; starts[next[lane]] <= reached + least; next[lane]++) reached = Math.max(reached, ends[next[lane]]);
    });
    if (reached > before) continue;
    reached = Math.min(end, ...lanes.map(({ starts }, lane) => starts[next[lane]] ?? end));
    if (reached - before > least) gaps.push([before, reached]);
  }
  return gaps;
}

function forSlices({ starts, ends, kinds, which, longest }, from, to, visit) {
  let low = 0;
  for (let high = starts.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (starts[middle] < from - longest) low = middle + 1;
    else high = middle;
  }
  for (; low < starts.length && starts[low] <= to; low++) {
    if (ends[low] >= from) visit(starts[low], ends[low], kinds[which[low]]);
  }
}

// The first call of toLocaleString takes longer than drawing a frame does.
const number = (value, digits = 0) => value.toFixed(digits).replace(/(?<!\.\d*)\B(?=(\d{3})+\b)/g, ",");
const decimals = (step) => Math.min(Math.max(Math.ceil(-Math.log10(step)), 0), 4);

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

class Timeline {
  constructor(root, columns) {
    Object.assign(this, readLanes(columns, Number(root.dataset.end)), { root });
    this.canvas = root.querySelector("canvas");
    this.canvas.style.height = `${AXIS + LANE * this.lanes.length}px`;
    this.pen = this.canvas.getContext("2d");
    this.readColours();
    this.followAddress();
    this.listen();
  }

  // A canvas cannot resolve the style sheet's colours, so an element does.
  readColours() {
    const probe = this.root.appendChild(element("i", ""));
    const colour = (className, variable) => {
      probe.className = className;
      probe.style.color = variable ? `var(--${variable})` : "";
      return getComputedStyle(probe).color;
    };
    this.hues = Array.from({ length: HUES }, (_, n) => colour(`hue${n}`));
    this.colours = Object.fromEntries(["card", "sunk", "line", "muted", "quiet"].map((n) => [n, colour("", n)]));
    probe.remove();
  }

  followAddress() {
    const asked = new URLSearchParams(location.hash.slice(1));
    const from = Number(asked.get("from")), to = Number(asked.get("to"));
    if (to > from) this.show(from, to - from);
    else this.show(0, this.end);
  }

  listen() {
    const { canvas, root } = this;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const unit = event.deltaMode ? 30 : 1;
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan((unit * event.deltaX) / this.width);
      else this.zoom(Math.exp((unit * event.deltaY) / 300), this.share(event));
    }, { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.held = this.share(event);
      this.point(event);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return this.point(event);
      this.pan(this.held - this.share(event));
      this.held = this.share(event);
    });
    canvas.addEventListener("dblclick", (event) => this.zoom(0.25, this.share(event)));
    canvas.addEventListener("keydown", (event) => {
      if (!(event.ctrlKey || event.metaKey || event.altKey) && this.press(event.key)) event.preventDefault();
    });
    for (const button of root.querySelectorAll("[data-key]")) {
      button.addEventListener("click", () => this.press(button.dataset.key));
    }
    addEventListener("hashchange", () => this.followAddress());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      this.readColours();
      this.drawSoon();
    });
    new ResizeObserver(() => this.drawSoon()).observe(canvas);
  }

  press(key) {
    if (["+", "=", "w", "ArrowUp"].includes(key)) this.zoom(0.5, 0.5);
    else if (["-", "s", "ArrowDown"].includes(key)) this.zoom(2, 0.5);
    else if (["a", "ArrowLeft"].includes(key)) this.pan(-0.2);
    else if (["d", "ArrowRight"].includes(key)) this.pan(0.2);
    else if (["0", "Home"].includes(key)) this.show(0, this.end);
    else return false;
    return true;
  }

  get width() { return Math.max(this.canvas.clientWidth - LABELS, 1); }
  share(event) { return (event.offsetX - LABELS) / this.width; }
  pan(share) { this.show(this.from + share * this.span, this.span); }

  zoom(factor, share) {
    const span = Math.max(this.span * factor, NARROWEST);
    this.show(this.from + Math.max(share, 0) * (this.span - span), span);
  }

  show(from, span) {
    this.span = Math.min(Math.max(span, NARROWEST), this.end);
    this.from = Math.min(Math.max(from, 0), this.end - this.span);
    this.drawSoon();
    clearTimeout(this.timer);
    if (this.timer === undefined) this.summarise();
    this.timer = setTimeout(() => this.settle(), 150);
  }

  settle() {
    const hash = `#from=${+this.from.toFixed(4)}&to=${+(this.from + this.span).toFixed(4)}`;
    if (this.span < this.end) history.replaceState(null, "", hash);
    else if (location.hash.startsWith("#from=")) history.replaceState(null, "", location.pathname);
    this.summarise();
  }

  point(event) {
    const lane = this.lanes[Math.floor((event.offsetY - AXIS) / LANE)];
    const time = this.from + this.share(event) * this.span, pixel = this.span / this.width;
    let found;
    if (lane && event.offsetX >= LABELS) {
      forSlices(lane, time - pixel, time + pixel, (start, end, kind) => {
        if (!found || start <= time) found = { start, end, kind };
      });
    }
    this.root.querySelector("[data-pointed]").textContent = found
      ? `${found.kind.name} on ${lane.name}: ${number(found.end - found.start, 3)} µs, from ${number(found.start, 3)} µs`
      : "";
  }

  summarise() {
    const { from, span } = this, to = from + span;
    for (const kind of this.kinds) kind.slicesSeen = kind.busySeen = 0;
    for (const lane of this.lanes) {
      forSlices(lane, from, to, (start, end, kind) => {
        kind.slicesSeen++;
        kind.busySeen += Math.min(end, to) - Math.max(start, from);
      });
    }
    const seen = this.kinds.filter((kind) => kind.slicesSeen), digits = decimals(span / 500);
    const slices = seen.reduce((sum, kind) => sum + kind.slicesSeen, 0);
    const hatched = this.gaps.reduce((sum, [start, end]) => sum + Math.max(Math.min(end, to) - Math.max(start, from), 0), 0);
    this.root.querySelector("[data-summary]").textContent =
      `In view: ${number(from, digits)} to ${number(to, digits)} µs, ${number(slices)} slice${slices === 1 ? "" : "s"}` +
      (hatched > span / 200 ? `; ${number((100 * hatched) / span)}% is hatched, and not counted below` : "");
    this.root.querySelector("tbody").replaceChildren(...seen.map((kind) => {
      const row = element("tr", ""), name = element("td", "mono whole", kind.name);
      name.prepend(element("i", `swatch hue${kind.hue}`));
      const figures = [number(kind.slicesSeen), `${number(kind.busySeen, digits)} µs`, `${number((100 * kind.busySeen) / span, 1)}%`];
      row.append(name, element("td", "", kind.engine), ...figures.map((text) => element("td", "number", text)));
      return row;
    }));
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas, pen, colours } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    pen.translate(LABELS, 0);
    this.lanes.forEach((lane, n) => {
      pen.fillStyle = colours.muted;
      pen.fillText(lane.name, 4 - LABELS, laneTop(n) + BAR / 2, LABELS - 10);
      pen.fillStyle = colours.sunk;
      pen.fillRect(0, laneTop(n), this.width, BAR);
    });
    pen.rect(0, 0, this.width, canvas.clientHeight);
    pen.clip();
    this.drawAxis();
    this.drawGaps();
    this.lanes.forEach((lane, n) => this.drawLane(lane, laneTop(n)));
    canvas.dataset.drawn = "";
  }

  drawAxis() {
    const { pen, from, span, width } = this;
    const rough = (span * 100) / width, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((n) => n * power >= rough);
    for (let n = Math.ceil(from / step); n * step < from + span; n++) {
      const x = Math.round(((n * step - from) / span) * width);
      const label = `${number(n * step, decimals(step))} µs`;
      pen.fillStyle = this.colours.line;
      pen.fillRect(x, 4, 1, this.canvas.clientHeight);
      pen.fillStyle = this.colours.muted;
      if (x + 5 + pen.measureText(label).width < width) pen.fillText(label, x + 5, AXIS / 2);
    }
  }

  drawGaps() {
    const { pen, from, width } = this, scale = width / this.span, height = LANE * this.lanes.length;
    pen.save();
    pen.beginPath();
    for (const [start, end] of this.gaps) {
      const left = Math.max((start - from) * scale, 0), right = Math.min((end - from) * scale, width);
      if (right > left) pen.rect(left, laneTop(0), right - left, height - LANE + BAR);
    }
    pen.clip();
    pen.beginPath();
    for (let x = -height; x < width; x += 9) {
      pen.moveTo(x, AXIS + height);
      pen.lineTo(x + height, AXIS);
    }
    pen.strokeStyle = this.colours.quiet;
    pen.lineWidth = 0.6;
    pen.stroke();
    pen.restore();
  }

  // Slices too narrow to draw are added up by pixel, so a frame makes few calls however many there are.
  drawLane(lane, top) {
    const { pen, from, width } = this, scale = width / this.span;
    const cover = new Float32Array((width + 1) * HUES);
    forSlices(lane, from, from + this.span, (start, end, kind) => {
      const left = Math.max((start - from) * scale, 0), right = Math.min((end - from) * scale, width);
      if (right - left >= 3) return this.drawSlice(kind, left, right, top);
      for (let x = Math.floor(left); x < right; x++) {
        cover[x * HUES + kind.hue] += Math.min(right, x + 1) - Math.max(left, x);
      }
    });
    const heights = new Float32Array(width + 1);
    this.hues.forEach((colour, hue) => {
      pen.fillStyle = colour;
      for (let x = 0; x < width; x++) {
        const share = cover[x * HUES + hue];
        const height = share && Math.min(Math.max(share * BAR, 1), BAR - heights[x]);
        if (height > 0) pen.fillRect(x, top + BAR - (heights[x] += height), 1, height);
      }
    });
  }

  drawSlice(kind, left, right, top) {
    const { pen } = this;
    pen.fillStyle = this.hues[kind.hue];
    pen.fillRect(left, top, right - left - 0.5, BAR);
    if (right - left > 30 && pen.measureText(kind.name).width + 10 < right - left) {
      pen.fillStyle = this.colours.card;
      pen.fillText(kind.name, left + 5, top + BAR / 2);
    }
  }
}

const laneTop = (n) => AXIS + n * LANE + (LANE - BAR) / 2;

const root = document.querySelector("[data-timeline]");
try {
  const reply = await fetch(root.dataset.timeline);
  if (!reply.ok) throw new Error((await reply.json()).detail);
  new Timeline(root, await reply.json());
} catch (error) {
  root.querySelector("[data-summary]").textContent = `The trace cannot be shown: ${error.message}`;
}
