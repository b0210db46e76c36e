// What the grids call. See grid.py.
(function () {
  // A refresh may build the grid anew.
  let place = {};

  window.dashAgGridComponentFunctions = {
    Open: ({ value }) =>
      value ? React.createElement(dash_core_components.Link, { href: value }, "Open") : null,
  };

  window.dashAgGridFunctions = {
    sorted({ api, source }) {
      const column = api.getColumnState().find((each) => each.sort);
      if (!column || source !== "uiColumnSorted") return;
      api.ensureIndexVisible(0);
      const query = new URLSearchParams(location.search);
      query.set("sort", (column.sort === "desc" ? "-" : "") + column.colId);
      dash_clientside.set_props("address", { search: `?${query}` });
    },
    scrolled({ api }) {
      const row = Math.round(api.getVerticalPixelRange().top / api.getGridOption("rowHeight"));
      place = { search: location.search, row };
    },
    drawn({ api }) {
      if (place.search === location.search) api.ensureIndexVisible(place.row, "top");
    },
  };

  // A grid that stays over a new screen would go on showing its old rows.
  ((window.dash_clientside ??= {}).tracecorr ??= {}).renewRows = function (_, grids) {
    for (const id of grids) {
      dash_ag_grid.getApiAsync(id).then((api) => api.isDestroyed() || api.refreshInfiniteCache(), () => {});
    }
  };
})();
