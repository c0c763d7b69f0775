"""Makes the HTML report, and reads the data that is embedded in it."""

import json
import re

from harness import COLLECTOR, run

EMBEDDED = re.compile(r'(?<=type="application/json">).*?(?=</script>)', re.DOTALL)


def page_of(source):
    page = source.with_suffix(".html")
    run([COLLECTOR, "report", source, "--format", "html", "--out", page])
    return page


def report_in(page):
    return json.loads(EMBEDDED.search(page.read_text())[0])
