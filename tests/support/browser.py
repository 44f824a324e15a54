"""A page as a real browser lays it out and prints it."""

import html
import json
import os
import re
import subprocess

# Added to a copy of the page, which has no script of its own.
_MEASURE = """<pre id="seen"></pre><script>
const all = selector => [...document.querySelectorAll(selector)];
const outside = text => {
  const own = text.getBoundingClientRect(), plot = text.ownerSVGElement.getBoundingClientRect();
  return own.left < plot.left - 1 || own.right > plot.right + 1 || own.bottom > plot.bottom + 1;
};
seen.textContent = JSON.stringify({
  text: document.body.innerText,
  plots: all("figure").map(figure => [figure.querySelector("figcaption").firstChild.textContent,
                                      ...[...figure.querySelectorAll(".axis")].map(axis => axis.textContent)]),
  cut_off: all("svg text").filter(outside).map(text => text.textContent),
  too_wide: document.documentElement.scrollWidth > innerWidth,
  fetched: performance.getEntriesByType("resource").map(entry => entry.name),
  foreign: all("script, img, iframe").length - 1,
});
seen.hidden = true;
</script>"""


def _chromium(page, *flags):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--no-proxy-server"]
    command = ["chromium", "--headless", "--disable-gpu", f"--user-data-dir={page.parent}/profile", *quiet, *offline]
    # It will not start as root with its sandbox.
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    return subprocess.run([*command, *flags, page.as_uri()], capture_output=True, text=True, check=True).stdout


def look(page):
    """Return the page's text and each plot's title and axes, once it is known to be whole and sound."""
    (copy := page.with_suffix(".measured.html")).write_text(page.read_text() + _MEASURE)
    dom = _chromium(copy, "--window-size=1000,800", "--dump-dom")
    seen = json.loads(html.unescape(re.search(r'<pre id="seen"[^>]*>(.*?)</pre>', dom, re.DOTALL)[1]))
    assert (seen["cut_off"], seen["too_wide"], seen["fetched"], seen["foreign"]) == ([], False, [], 0)
    assert all(len(plot) == 3 and all(plot) for plot in seen["plots"])
    return seen["text"], {title: axes for title, *axes in seen["plots"]}


def printed_pages(page):
    _chromium(page, f"--print-to-pdf={page}.pdf")
    return len(re.findall(rb"/Type /Page\b", page.with_name(f"{page.name}.pdf").read_bytes()))
