// Fetches the screen, asks a running job for news, and says so when the server does not answer.
(function () {
  const SILENCE_MS = 15000;
  // A request that takes longer is given up and made again.
  const NEWS_MS = 60000;
  const SCREEN_MS = 300000;
  const shared = ((window.dash_clientside ??= {}).tracecorr ??= {});
  let shown = { period_s: 2 };
  let heard = Date.now();
  let lost = false;
  let latest = 0;
  let drawing = false;

  const say = (text) => dash_clientside.set_props("outage", { children: text });

  async function ask(route, patience) {
    const signal = AbortSignal.timeout(patience);
    const answer = await fetch(`./_dash-${route}`, { signal }).catch(() => null);
    const content = answer?.ok && (await answer.json().catch(() => null));
    if (content) return content;
    // The server's own fault would only come again.
    lost = answer?.status !== 500;
    if (answer?.status === 403) say(await answer.text());
    else if (lost) say("The server does not answer, so this is the last view that it sent. Trying again.");
    else say("The server failed to draw this view. Its terminal shows why.");
    showAge();
    return null;
  }

  shared.ask = ask;

  function age(seconds) {
    if (seconds < 120) return `${Math.floor(seconds)} s`;
    return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
  }

  // A dropped tunnel may refuse nothing, and just never answer.
  function showAge() {
    const silence = Date.now() - heard;
    if (!shown.follows || !(lost || silence > SILENCE_MS) || !document.getElementById("badge")) return;
    shown.stale = true;
    const children = `not updated for ${age(silence / 1000)}`;
    dash_clientside.set_props("badge", { children, className: "badge stale" });
  }

  shared.draw = async function (search) {
    const mine = ++latest;
    drawing = true;
    shared.leave(search);
    const screen = await ask(`screen${search ?? ""}`, SCREEN_MS);
    await shared.released();
    if (mine === latest) drawing = false;
    if (!screen || mine !== latest) return [dash_clientside.no_update, dash_clientside.no_update];
    const { parts, theme, ...state } = screen;
    [shown, heard, lost] = [state, Date.now(), false];
    say("");
    return [shared.arrive(parts), theme];
  };

  async function follow() {
    if (!drawing && (shown.follows || lost)) {
      const news = await ask("news", NEWS_MS);
      const same = ["version", "follows"].every((name) => news?.[name] === shown[name]);
      if (same && !lost && !shown.stale) heard = Date.now();
      else if (news && !drawing) dash_clientside.set_props("redraw", { data: Date.now() });
    }
    setTimeout(follow, 1000 * shown.period_s);
  }

  setTimeout(follow, 1000 * shown.period_s);
  setInterval(showAge, 1000);
})();
