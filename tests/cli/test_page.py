import json
import os
import shutil
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unischema_io import col, new, open_dataset, write_dataset
from unischema_io.inspection.page import rows_html

MARKUP = '"><b id=x>{{7*7}}</b>'
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)

# The page allows no script, so another one looks at it in a frame.
PROBE = """<body style="margin: 0"><iframe src="page.html" width=1100 height=900 onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.innerText,
    foreign: all('b, script, link, a, [src]:not([src^=data])').length,
    images: all('img').map(image => image.naturalWidth),
    bars: all('.bars')[0].innerText,
    heights: all('.histogram i').map(bar => bar.offsetHeight),
    overflows: page.documentElement.scrollWidth > 1100,
  })"></iframe><pre></pre>"""


def test_the_page_in_a_browser(run, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    data = {
        "label": [MARKUP] * 20 + ["dog"] * 10,
        MARKUP: np.arange(30) ** 2,
        "long" * 80: ["long" * 50] * 30,
        "pixels": np.full((30, 12, 16, 3), (255, 0, 0), np.uint8),
    }
    write_dataset(data, "<b>data", partition_by="label")
    run("inspect", "<b>data", "--html", "page.html")
    Path("probe.html").write_text(PROBE)
    flags = [*QUIET.split(), "--disable-sync", "--allow-file-access-from-files", "--window-size=1120,1000"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}"]
    command = [chromium, "--headless", *flags, "--dump-dom", "--screenshot=page.png"]
    dom = subprocess.check_output([*command, (tmp_path / "probe.html").as_uri()], text=True, timeout=120)
    seen = json.loads(unescape(dom.partition("<pre>")[2].partition("</pre>")[0]))
    assert seen["foreign"] == 0 and not seen["overflows"]
    assert f"\n{MARKUP}\n" in seen["text"] and "sorted or grouped by 'label'" in seen["text"]
    assert seen["bars"].splitlines() == [MARKUP, "20", "dog", "10"]
    assert len(seen["images"]) > 20 and set(seen["images"]) == {16}
    assert seen["heights"][0] == max(seen["heights"]) > 40
    assert (np.asarray(Image.open("page.png").convert("RGB")) == (255, 0, 0)).all(axis=2).sum() > 50_000


def test_rows_for_a_notebook():
    page = rows_html(
        f"{MARKUP}\nsecond line", [{MARKUP: MARKUP, "image": np.zeros((9, 9), np.uint8)}, 5], MARKUP
    )
    assert "<b " not in page and unescape(page).count(MARKUP) == 4
    assert page.count('<img src="data:image/png') == 1 and "<td>5</td>" in page and "\nsecond line" in page


def test_a_dataset_shows_itself_without_running_its_pipeline(photos):
    stored = open_dataset(photos)
    page = stored[::-1]._repr_html_()
    assert (
        page.count("<img") == 5 and "dog/2.png" in page and "cat/0.jpg" not in page and "6 examples" in page
    )
    assert "<td>7</td>" in new([7])._repr_html_() and "0 examples" in new([])._repr_html_()
    for lazy in stored.map(pytest.fail), stored.filter(pytest.fail), stored.filter(col("label") > 0):
        assert "<td>" not in lazy._repr_html_() and "Dataset(" in lazy._repr_html_()
