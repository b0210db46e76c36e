// The grid of grid.py. Dash's own way to fetch rows loses an answer if a new screen comes first,
// and the grid then stays blank.
(function () {
  const ROWS_MS = 300000;
  const shared = ((window.dash_clientside ??= {}).tracecorr ??= {});
  // A refresh may build the grid anew.
  let place = {};

  window.dashAgGridComponentFunctions = {
    Open: ({ value }) =>
      value ? React.createElement(dash_core_components.Link, { href: value }, "Open") : null,
  };

  const order = (column) => (column ? (column.sort === "desc" ? "-" : "") + column.colId : "");

  const shown = () => document.querySelector("main").dataset.address;

  const source = (grid) => ({
    async getRows({ startRow, sortModel, successCallback, failCallback }) {
      const query = new URLSearchParams({ grid, first: startRow, order: order(sortModel[0]), view: shown() });
      const block = await shared.ask(`rows?${query}`, ROWS_MS);
      block ? successCallback(block.rows, block.count) : failCallback();
    },
  });

  const handlers = {
    onSortChanged({ api, source }) {
      const column = api.getColumnState().find((each) => each.sort);
      if (!column || source !== "uiColumnSorted") return;
      api.ensureIndexVisible(0);
      const query = new URLSearchParams(shown());
      query.set("sort", order(column));
      dash_clientside.set_props("address", { search: `?${query}` });
    },
    onBodyScroll({ api }) {
      const row = Math.round(api.getVerticalPixelRange().top / api.getGridOption("rowHeight"));
      place = { search: shown(), row };
    },
    onFirstDataRendered({ api }) {
      if (place.search === shown()) api.ensureIndexVisible(place.row, "top");
    },
  };

  function Grid(props) {
    const api = React.useRef();
    const options = React.useMemo(
      () => ({ ...handlers, datasource: source(props.id), onGridReady: (event) => (api.current = event.api) }),
      [props.id],
    );
    // A grid that stays over a new screen would go on showing its old rows.
    React.useEffect(() => api.current?.refreshInfiniteCache(), [props.columnDefs]);
    const dashGridOptions = { ...props.dashGridOptions, ...options };
    return React.createElement(dash_ag_grid.AgGrid, { ...props, dashGridOptions });
  }

  (window.tracecorr ??= {}).Grid = Grid;
})();
