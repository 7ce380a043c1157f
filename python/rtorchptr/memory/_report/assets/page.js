// Draws each timeline and flame graph from its `data-chart`. Names reach the page only as text.
"use strict";

const COLOURS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f"];
// A box that is narrower than this part of the width is not drawn.
const NARROWEST = 0.002;

function size(nbytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(nbytes, 1)) / 10), 4);
  return `${+(nbytes / 1024 ** power).toFixed(1)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function element(className, parent, text = "") {
  return parent.appendChild(Object.assign(document.createElement("div"), { className, textContent: text }));
}

function timeline(root, { seconds, stacks, levels }) {
  const [choice, holder] = [root.querySelector("select"), root.querySelector(".plot")];
  let plot;
  function draw() {
    const bands = stacks[choice.value];
    let top = seconds.map(() => 0);
    // Each band is filled down to the axis, so the highest is drawn first.
    const stacked = bands.map(([label, sizes], index) => ({
      data: (top = top.map((below, at) => below + sizes[at])),
      series: {
        label,
        fill: label.startsWith("other") ? "#bab0ac" : COLOURS[index % COLOURS.length],
        width: 0,
        paths: uPlot.paths.stepped({ align: 1 }),
        points: { show: false },
        value: (_plot, _value, _series, at) => (at == null ? "" : size(sizes[at])),
      },
    }));
    const lines = levels.map(([label, data], index) => ({
      data,
      series: {
        label,
        stroke: "#222",
        dash: index ? [4, 4] : [],
        points: { show: false },
        value: (_plot, value) => (value == null ? "" : size(value)),
      },
    }));
    const all = [...stacked.reverse(), ...lines];
    const options = {
      width: holder.clientWidth || 1000,
      height: 260,
      scales: { x: { time: false }, y: { range: (_plot, _least, most) => [0, most * 1.05 || 1] } },
      axes: [
        { values: (_plot, ticks) => ticks.map((it) => `${it} s`) },
        { size: 80, incrs: Array.from({ length: 50 }, (_, power) => 2 ** power), values: (_plot, ticks) => ticks.map(size) },
      ],
      series: [{ label: "seconds" }, ...all.map((it) => it.series)],
    };
    plot?.destroy();
    plot = new uPlot(options, [seconds, ...all.map((it) => it.data)], holder);
  }
  choice.onchange = draw;
  draw();
}

// Makes one box of each run of library calls.
function folded(calls) {
  const runs = [];
  for (const call of calls) {
    if (call.library && runs.at(-1)?.[0].library) runs.at(-1).push(call);
    else runs.push([call]);
  }
  const name = (run) => [...new Set(run.map((it) => it.library))].join(", ");
  return runs.map((run) => (run[0].library ? { name: name(run), library: true, inside: run } : run[0]));
}

function flames(root, { calls, stacks }) {
  const [search, fold] = root.querySelectorAll("input");
  const [holder, matched] = [root.querySelector(".boxes"), root.querySelector("output")];
  let focus;
  const isFound = (call) => search.value && call.name.toLowerCase().includes(search.value.toLowerCase());

  function build() {
    focus = { name: "everything", nbytes: 0, children: new Map() };
    for (const [nbytes, numbers] of stacks) {
      const stack = numbers.map((it) => calls[it]);
      let node = focus;
      node.nbytes += nbytes;
      for (const call of fold.checked ? folded(stack) : stack) {
        if (!node.children.has(call.name)) {
          node.children.set(call.name, { ...call, nbytes: 0, children: new Map(), hidden: new Set(), parent: node });
        }
        node = node.children.get(call.name);
        node.nbytes += nbytes;
        call.inside?.forEach((it) => node.hidden.add(it));
      }
    }
    draw();
  }

  function box(node, parent) {
    const made = element("box", parent, node.name);
    made.title = `${size(node.nbytes)}: ${node.name}`;
    made.classList.toggle("library", !!node.library);
    made.classList.toggle("module", !!node.module);
    made.classList.toggle("found", [node, ...(node.hidden ?? [])].some(isFound));
    made.onclick = () => ((focus = node), draw());
    return made;
  }

  function subtree(node, parent) {
    box(node, parent);
    const row = element("row", parent);
    for (const child of [...node.children.values()].sort((a, b) => b.nbytes - a.nbytes)) {
      if (child.nbytes > focus.nbytes * NARROWEST) {
        const column = element("node", row);
        column.style.width = `${(100 * child.nbytes) / node.nbytes}%`;
        subtree(child, column);
      }
    }
  }

  function draw() {
    holder.replaceChildren();
    const above = [];
    for (let node = focus.parent; node; node = node.parent) above.unshift(node);
    above.forEach((node) => box(node, holder).classList.add("above"));
    subtree(focus, holder);
    const found = stacks.filter(([, numbers]) => numbers.some((it) => isFound(calls[it])));
    matched.textContent = search.value && `${size(found.reduce((sum, [nbytes]) => sum + nbytes, 0))} found`;
  }

  [search.oninput, fold.onchange] = [draw, build];
  build();
}

for (const root of document.querySelectorAll("[data-chart]")) {
  ({ timeline, flames })[root.className](root, JSON.parse(root.dataset.chart));
}
