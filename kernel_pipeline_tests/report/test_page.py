import json

import pytest

from kernel_pipeline.pipeline.status import update_report
from kernel_pipeline_tests.support import (
    KERNELS,
    call,
    catch_up,
    drop,
    ingest,
    timings,
    train_versions,
)

HOSTILE = "<script>document.title='broken'</script><img src=//example.invalid/x> $\\frac{$"


def test_a_file_name_is_escaped_in_the_page(workspace):
    (workspace.inbox / "<i>broken.csv").write_text("nothing")
    ingest(workspace)
    assert "&lt;i&gt;broken.csv" in update_report(workspace).read_text()


def test_the_history_gives_a_rollbacks_reason_to_the_version_that_it_ended(stored):
    workspace = stored(train_versions, 2)
    assert call("rollback", "--pin", "--reason", "it was not real").code == 0
    rows = update_report(workspace).read_text().split("<tr>")
    (ended,) = (row for row in rows if "taken out by a rollback: it was not real" in row)
    (serving,) = (row for row in rows if "(in service, pinned)" in row)
    assert (ended.partition(">")[2][0], serving.partition(">")[2][0]) == ("2", "1")


def test_a_quarantined_file_is_named_only_while_it_is_in_the_inbox(stored):
    workspace = stored(train_versions, 1)
    false = timings()
    false.loc[false["kernel"] == KERNELS[0], "latency_ms"] /= 3
    drop(workspace, "false.csv", false)
    catch_up(workspace)
    assert "false.csv" in update_report(workspace).read_text().partition("<h2")[0]
    next(workspace.inbox.rglob("false.csv")).unlink()
    catch_up(workspace)
    assert "false.csv" not in update_report(workspace).read_text().partition("<h2")[0]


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
