import json

import pytest

from kernel_pipeline.pipeline.status import update_report
from kernel_pipeline_tests.support import KERNELS, call, catch_up, drop, ingest, timings

HOSTILE = "<script>document.title='broken'</script><img src=//example.invalid/x> $\\frac{$"


def test_a_file_name_is_escaped_in_the_page(workspace):
    (workspace.inbox / "<i>broken.csv").write_text("nothing")
    ingest(workspace)
    assert "&lt;i&gt;broken.csv" in update_report(workspace).read_text()


@pytest.mark.slow
@pytest.mark.renders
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
    requested = {
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent" and event["params"]["documentURL"] == page
    }
    assert {url for url in requested if not url.startswith("data:")} == {page}
    text = browser.find_element("tag name", "body").text
    assert all(
        part in text
        for part in (HOSTILE, "<b>1.csv", "<i>broken.csv", "Not yet", "nearest problem")
    )
    assert browser.execute_script(
        "return [document.scripts.length, [...document.images].filter(i => i.naturalWidth).length]"
    ) == [0, 6]
