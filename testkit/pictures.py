"""Takes the manual's screenshots again: python -m testkit.pictures"""

from testkit.browser import Tab, chromium, dashboard
from testkit.paths import ROOT, SAMPLES

PICTURES = {
    "ddp-slow-logging": {"dashboard": ""},
    "ddp-slow-backward": {"heat-map": "&page=stragglers", "timeline": "&page=timeline&step=20"},
}

if __name__ == "__main__":
    with chromium() as browser:
        tab = Tab(browser)
        for sample, views in PICTURES.items():
            with dashboard(SAMPLES / sample) as address:
                for name, view in views.items():
                    tab.open(address + view)
                    tab.page.screenshot(path=ROOT / "docs" / f"{name}.png")
