// Carries what the user is doing over to each new screen. React may build any part anew, as when a
// card appears above it, so nothing is left to the elements themselves.
(function () {
  const shared = ((window.dash_clientside ??= {}).tracecorr ??= {});
  // These two last while the address does, and the next while the page does.
  const typed = new Map();
  const zooms = new Map();
  const folds = new Map();
  let address, page, focus, pressed, before;
  let screens = 0;

  shared.leave = function (search) {
    if (search !== address) [typed, zooms].forEach((each) => each.clear());
    address = search;
  };

  shared.arrive = function (parts) {
    const main = parts.find((part) => part.type === "Main").props;
    const stays = main.className === page;
    page = main.className;
    // The address bar is ahead of this while a screen is on its way.
    main["data-address"] = address ?? "";
    if (!stays) {
      folds.clear();
      focus = null;
      scrollTo(0, 0);
    }
    const foldName = numbering();
    for (const { type, props } of within(parts)) {
      if (type === "Link") props.scrollToTop = false;
      if (type === "Details") props.open = folds.get(foldName(text(props.children[0]))) ?? props.open;
      if (type === "Graph" && stays) restore(props.name, props.figure);
    }
    before = { focused: document.activeElement, top: scrollY };
    return [...parts, { namespace: "tracecorr", type: "Place", props: { screen: ++screens } }];
  };

  // Taking out what has the focus makes the browser lay out half a page, and scroll to fit that.
  function Place({ screen }) {
    React.useLayoutEffect(() => {
      if (!before.focused.isConnected) scrollTo(0, before.top);
    }, [screen]);
    return null;
  }

  function* within(part) {
    if (Array.isArray(part)) for (const each of part) yield* within(each);
    else if (part?.props) yield part, yield* within(part.props.children);
  }

  shared.within = within;

  const text = (part) =>
    Array.isArray(part) ? part.map(text).join("") : part?.props ? text(part.props.children) : part ?? "";

  // Tells equal names apart by their order.
  function numbering() {
    const counts = new Map();
    return (name) => `${counts.set(name, (counts.get(name) ?? 0) + 1).get(name)} ${name}`;
  }

  addEventListener("click", (event) => {
    const clicked = event.target.closest?.("summary");
    if (!clicked) return;
    const foldName = numbering();
    for (const summary of document.querySelectorAll("summary")) {
      const name = foldName(summary.textContent);
      if (summary === clicked) folds.set(name, !summary.parentElement.open);
    }
  }, true);

  shared.keepZoom = function (graph, changes) {
    const ranges = zooms.get(graph) ?? {};
    for (const [setting, to] of Object.entries(changes)) {
      const [, axis, what] = setting.match(/^([xy]axis\d*)\.(autorange|range)/) ?? [];
      if (what === "range") ranges[axis] = [...plot(graph).layout[axis].range];
      else if (what && to) delete ranges[axis];
    }
    zooms.set(graph, ranges);
  };

  const plot = (graph) => document.getElementById(`graph-${graph}`)?.querySelector(".js-plotly-plot");
  const series = (trace) => trace.legendgroup || trace.name;

  function restore(graph, { data, layout }) {
    for (const [axis, range] of Object.entries(zooms.get(graph) ?? {})) {
      layout[axis] = { ...layout[axis], range: [...range], autorange: false };
    }
    const toggled = (plot(graph)?.data ?? []).filter((trace) => series(trace) && "visible" in trace);
    const visible = new Map(toggled.map((trace) => [series(trace), trace.visible]));
    for (const trace of data) {
      if (visible.has(series(trace))) trace.visible = visible.get(series(trace));
    }
  }

  // A new screen would end a drag, so it waits for that.
  shared.released = () => pressed;
  addEventListener("mousedown", (event) => {
    if (event.button || !event.target.closest?.(".js-plotly-plot")) return;
    pressed = new Promise((resolve) => {
      for (const end of ["mouseup", "blur"]) addEventListener(end, () => setTimeout(resolve, 100), { once: true });
    });
  }, true);

  // Dash's own input shows the value that the server last sent, whatever was typed since.
  function Entry({ name, value, placeholder, error }) {
    const input = React.useRef();
    React.useLayoutEffect(() => {
      const wanted = typed.get(name) ?? value;
      if (input.current.value !== wanted) input.current.value = wanted;
    });
    React.useLayoutEffect(() => {
      const element = input.current;
      if (focus?.name === name) {
        element.focus({ preventScroll: true });
        element.setSelectionRange(...focus.selection);
        focus = null;
      }
      return () => {
        if (document.activeElement !== element) return;
        focus = { name, selection: [element.selectionStart, element.selectionEnd] };
        setTimeout(() => (focus = null));
      };
    }, [name]);
    const onInput = ({ target }) => typed.set(name, target.value);
    const props = { key: name, ref: input, name, placeholder, onInput, autoComplete: "off", "aria-invalid": !!error };
    return [
      React.createElement("input", props),
      error && React.createElement("span", { key: "error", className: "error", role: "alert" }, error),
    ];
  }

  Object.assign((window.tracecorr ??= {}), { Entry, Place });
})();
