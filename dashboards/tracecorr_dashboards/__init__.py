"""The dashboard and the HTML report, which show the same pages."""

import os

# Hubs set these for their users' own apps. Here they would move routes, fetch scripts from
# elsewhere or switch on debugging. Dash reads some as it is imported, and also in lower case.
for _name in list(os.environ):
    if _name.upper().startswith(("DASH_", "FLASK_", "REACT_VERSION")):
        del os.environ[_name]
