// The cookie has the token by now, so the address can be shown and shared without it.
(function () {
  const fields = location.search.slice(1).split("&");
  const kept = fields.filter((field) => !field.startsWith("token="));
  if (kept.length < fields.length) {
    const address = new URL(location);
    address.search = kept.join("&");
    history.replaceState(history.state, "", address);
  }
})();
