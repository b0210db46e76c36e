// Fetches the screen, asks a running job for news, and says so when the server does not answer.
(function () {
  const SILENCE_MS = 15000;
  // A request that takes longer is given up and made again.
  const NEWS_MS = 60000;
  const SCREEN_MS = 300000;
  const NO_ANSWER = "The server does not answer, so this is the last view that it sent. Trying again.";
  // What each kind of part needs. Dash's own loading gives up for good after one failure.
  const LIBRARIES = { Graph: ["plotly.js"], Grid: ["grid.js", "grid-community.js"] };
  const loads = new Map();
  const shared = ((window.dash_clientside ??= {}).tracecorr ??= {});
  let shown = { period_s: 2 };
  let heard = Date.now();
  let lost = false;
  // It aborts the screen that is on its way, if one is.
  let drawing = null;

  const say = (text) => dash_clientside.set_props("outage", { children: text });

  async function ask(route, patience, wanted = new AbortController().signal) {
    const signal = AbortSignal.any([wanted, AbortSignal.timeout(patience)]);
    const answer = await fetch(`./_dash-${route}`, { signal }).catch(() => null);
    const content = answer?.ok && (await answer.json().catch(() => null));
    if (content) return content;
    const refusal = answer?.status === 403 && (await answer.text().catch(() => null));
    if (wanted.aborted) return null;
    // The server's own fault would only come again, though the next news may be good.
    if (answer?.status === 500) fail("The server failed to draw this view. Its terminal shows why.", route === "news");
    else fail(refusal || NO_ANSWER);
    return null;
  }

  function fail(text, again = true) {
    lost = again;
    say(text);
    showAge();
  }

  function load(name) {
    const loading = (resolve) => {
      const script = Object.assign(document.createElement("script"), { src: `./_dash-library/${name}` });
      script.onload = () => resolve(true);
      script.onerror = () => (loads.delete(name), resolve(false));
      document.head.append(script);
    };
    if (!loads.has(name)) loads.set(name, new Promise(loading));
    return loads.get(name);
  }

  async function equipped(parts) {
    const names = [...shared.within(parts)].flatMap((part) => LIBRARIES[part.type] ?? []);
    return (await Promise.all([...new Set(names)].map(load))).every(Boolean);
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
    drawing?.abort();
    const { signal } = (drawing = new AbortController());
    shared.leave(search);
    load("plotly.js"); // it starts while the server draws
    const screen = await ask(`screen${search ?? ""}`, SCREEN_MS, signal);
    const ready = screen && (await equipped(screen.parts));
    await shared.released();
    if (!signal.aborted) drawing = null;
    if (screen && !ready && !signal.aborted) fail(NO_ANSWER);
    if (!ready || signal.aborted) return [dash_clientside.no_update, dash_clientside.no_update];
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
