import json

import pytest

from kernel_pipeline_tests.support import KERNELS, call, catch_up, drop, timings

pytestmark = pytest.mark.renders
HOSTILE = "<script>document.title='broken'</script><img src=//example.invalid/x> $\\frac{$"


def test_the_report_loads_offline_and_names_stay_text(workspace, browser):
    names = [f"{HOSTILE} {name}" for name in KERNELS]
    for seed in (0, 1):
        drop(
            workspace, f"<b>{seed}.csv", timings(seed=seed, kernels=names), op_type="gemm_universal"
        )
        catch_up(workspace)
    (workspace.inbox / "<i>broken.csv").write_text("nothing")
    catch_up(workspace)
    page = f"file://{call('report').out.strip()}"
    browser.get(page)
    assert browser.title == "Kernel selection report"
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {
        e["params"]["request"]["url"]
        for e in events
        if e["method"] == "Network.requestWillBeSent" and e["params"]["documentURL"] == page
    }
    assert {url for url in asked if not url.startswith("data:")} == {page}
    text = browser.find_element("tag name", "body").text
    assert all(
        part in text
        for part in (HOSTILE, "<b>1.csv", "<i>broken.csv", "Not yet", "nearest problem")
    )
    assert browser.execute_script(
        "return [document.scripts.length, [...document.images].filter(i => i.naturalWidth).length]"
    ) == [0, 6]
