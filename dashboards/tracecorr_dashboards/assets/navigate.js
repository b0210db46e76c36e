// Turns clicks, drags and forms into a new address. A trace's `meta` says what a click on it
// sets, and a layout's what a drag does.
(function () {
  const LEAST_DRAG = 6;
  const DOUBLE_CLICK_MS = 300;
  let drag = null;
  // Whether the last press was a drag, or the second of a double click.
  let dragged = false;
  let doubled = false;
  let pressedGraph, opening;

  function address(link, settings) {
    const query = new URLSearchParams(link);
    for (const [name, value] of Object.entries(settings)) {
      value === "" ? query.delete(name) : query.set(name, value);
    }
    return "?" + query.toString().replaceAll("%2C", ",").replaceAll("%3A", ":");
  }

  function clicked(plot, event) {
    const point = event.points[0];
    const trace = plot.data[point.curveNumber];
    if (!trace.meta || dragged || doubled) return;
    const settings = {};
    const along = (axis) => trace[axis].map(String).indexOf(String(point[axis]));
    for (const [name, [axis, values]] of Object.entries(trace.meta.sets ?? {})) {
      settings[name] = values[along(axis)] ?? "";
    }
    if (trace.meta.own) {
      const data = trace.customdata;
      const own = trace.type === "heatmap" ? data[along("y")][along("x")] : data[point.pointNumber];
      trace.meta.own.forEach((name, at) => (settings[name] = own[at]));
    }
    // Where a double click zooms out, this may be its first half.
    opening = setTimeout(go, plot.layout.meta ? DOUBLE_CLICK_MS : 0, address(trace.meta.link, settings));
  }

  function zoomed(zoom, low, high) {
    if (!zoom.steps) return address(zoom.link, { start: low.toFixed(7), end: high.toFixed(7) });
    // Columns lie at whole numbers, unless `at` gives their places.
    const places = zoom.at ?? zoom.steps.map((_, at) => at);
    const nearest = (x) => places.reduce((a, b) => (Math.abs(b - x) < Math.abs(a - x) ? b : a));
    const column = (x) => zoom.steps[places.indexOf(nearest(x))];
    return address(zoom.link, { steps: `${column(low)[0]}:${column(high)[1] + 1}` });
  }

  const layoutAt = (event) =>
    event.target.matches?.(".nsewdrag") && event.target.closest(".js-plotly-plot").layout;
  const go = (search) => dash_clientside.set_props("address", { search });
  const span = (event) =>
    [drag.from, Math.max(drag.box.left, Math.min(drag.box.right, event.clientX))].sort((a, b) => a - b);

  // Plotly's own zoom would draw the old data twice before the server is even asked.
  addEventListener("mousedown", (event) => {
    const layout = layoutAt(event);
    const graph = event.target.closest?.("[id^=graph-]")?.id;
    clearTimeout(opening);
    dragged = false;
    doubled = layout?.meta && event.detail > 1 && graph === pressedGraph;
    pressedGraph = graph;
    if (!layout?.meta || event.button) return;
    if (doubled) return go(layout.meta.out);
    const band = document.body.appendChild(document.createElement("div"));
    band.className = "band";
    drag = { layout, band, from: event.clientX, box: event.target.getBoundingClientRect() };
  }, true);

  addEventListener("mousemove", (event) => {
    if (!drag) return;
    const [left, right] = span(event);
    dragged = right - left >= LEAST_DRAG;
    drag.band.style.cssText =
      `left:${left}px;width:${right - left}px;top:${drag.box.top}px;height:${drag.box.height}px`;
  }, true);

  addEventListener("mouseup", (event) => {
    if (!drag) return;
    const { layout, band, box } = drag;
    const [low, high] = layout.xaxis.range;
    const ends = span(event).map((x) => low + ((x - box.left) / box.width) * (high - low));
    band.remove();
    drag = null;
    if (dragged) go(zoomed(layout.meta, ...ends));
  }, true);

  addEventListener("submit", (event) => {
    event.preventDefault();
    const fields = [...new FormData(event.target)].map(([name, text]) => [name, text.trim()]);
    go(address(location.search, Object.fromEntries(fields)));
  });

  // While an answer is on its way, the tabs still have the settings of the screen before.
  addEventListener("click", (event) => {
    const tab = event.target.closest?.("nav[data-lasting] a");
    if (!tab || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const [shown, asked] = [document.querySelector("main").dataset.address, location.search].map((each) => new URLSearchParams(each));
    const changed = tab.parentElement.dataset.lasting.split(" ").filter((name) => shown.get(name) !== asked.get(name));
    if (!changed.length) return;
    event.preventDefault();
    event.stopPropagation();
    go(address(tab.search, Object.fromEntries(changed.map((name) => [name, asked.get(name) ?? ""]))));
  }, true);

  ((window.dash_clientside ??= {}).tracecorr ??= {}).clicked = clicked;
})();
