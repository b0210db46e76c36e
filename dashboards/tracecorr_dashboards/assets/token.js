// The cookie has the token by now, so the address can be shown and shared without it.
(function () {
  const fields = location.search.slice(1).split("&");
  const kept = fields.filter((field) => !field.startsWith("token="));
  if (kept.length < fields.length) {
    const address = new URL(location);
    address.search = kept.join("&");
    history.replaceState(history.state, "", address);
  }

  // A page left open over a restart is refused, and Dash would tell only the console.
  const ask = window.fetch;
  window.fetch = async (...request) => {
    const answer = await ask(...request);
    if (answer.status === 403) {
      const refusal = document.createElement("pre");
      refusal.textContent = await answer.clone().text();
      document.body.replaceChildren(refusal);
    }
    return answer;
  };
})();
