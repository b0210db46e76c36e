"""The dashboard and the HTML report, which show the same pages."""
