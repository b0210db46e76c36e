// The graph of widgets.py. Dash's own draws after its page, and tells of a click or a zoom later
// still, when another screen may be there.
(function () {
  const shared = ((window.dash_clientside ??= {}).tracecorr ??= {});

  function Graph({ name, figure, height, config }) {
    const element = React.useRef();
    React.useLayoutEffect(() => {
      // With a `meta`, navigate.js takes the double click.
      const own = figure.layout.meta ? { ...config, doubleClick: false } : config;
      Plotly.react(element.current, { ...figure, config: own });
    }, [figure]);
    // A purge amid React's changes would lay out half a page, and lose the place in it.
    React.useEffect(() => {
      const plot = element.current;
      plot.on("plotly_click", (event) => shared.clicked(plot, event));
      plot.on("plotly_relayout", (changes) => shared.keepZoom(name, changes));
      // A scroll bar or a new neighbour changes its width, and not the window's.
      const sizes = new ResizeObserver(() => {
        if (Math.abs(plot.clientWidth - plot._fullLayout.width) > 1) Plotly.Plots.resize(plot);
      });
      sizes.observe(plot);
      return () => (sizes.disconnect(), Plotly.purge(plot));
    }, []);
    return React.createElement("div", { ref: element, style: { height } });
  }

  (window.tracecorr ??= {}).Graph = Graph;
})();
