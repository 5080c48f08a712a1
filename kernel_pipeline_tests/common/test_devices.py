"""Profiles, and which one a card or a file gets."""

import re

import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.common.devices import Catalog, Device, record_detected
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure import local_devices
from kernel_pipeline.measure.local_devices import identify
from kernel_pipeline.measure.messages import DeviceInfo
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline_tests.support import configure, ingest, normalize, timings

NAMELESS = "AMD Radeon Graphics"
SHIPPED = Catalog.load(Settings())


def card(product, arch, cus, gib=0, chip=0):
    wave = 64 if len(arch) == 6 and arch.startswith("gfx") else 32
    return DeviceInfo(
        "hip", 0, product, arch, cus, wave, 65536, "0", "6", int(gib * 2**30), chip_id=chip
    )


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        (card("AMD Instinct MI300X VF", "gfx942", 304), "mi300x"),
        (card(NAMELESS, "gfx942", 304, gib=255.98), "mi325x"),
        (card(NAMELESS, "gfx942", 304, gib=191.98), "mi300x"),
        (card(NAMELESS, "gfx950", 256, gib=287.98, chip=0x75A0), "mi350x"),
        (card("", "gfx90a", 104, gib=64, chip=0x740C), "mi250"),
        (card("AMD Instinct MI250X / MI250", "gfx90a", 104), "mi250"),
        (card("AMD Instinct MI250X/MI250", "gfx90a", 110), "mi250x"),
        (card("AMD Instinct MI60 / MI50", "gfx906", 60), "mi50"),
        (card("AMD Radeon Pro W7900 Dual Slot", "gfx1100", 48), "w7900"),
        (card(NAMELESS, "gfx1100", 48, gib=44.98), "w7900"),
        (card("AMD Radeon AI PRO R9700", "gfx1201", 32), "r9700"),
        (card("AMD Radeon RX 6800 XT", "gfx1030", 36), "rx6800xt"),
        (card("Radeon 8060S Graphics", "gfx1151", 20), "radeon8060s"),
        (card("NVIDIA A100-SXM4-80GB", "sm_80", 108), "a100"),
        (card("NVIDIA A100-PCIE-40GB", "sm_80", 108), "a100-40gb"),
        (card("AMD Instinct MI300X", "gfx942", 38), "mi300x-38cu"),
        (card("AMD Instinct MI325X", "gfx942", 152), "mi325x-152cu"),
        (card("AMD Instinct MI300A", "gfx942", 76), "mi300a-76cu"),
        (card(NAMELESS, "gfx942", 38, gib=32), "mi325x-38cu"),
        (card(NAMELESS, "gfx950", 32, chip=0x75A3), "mi355x-32cu"),
        # None of these may borrow the figures of a listed part.
        (card("AMD Instinct MI308X", "gfx942", 64), "mi308x-gfx942-64cu"),
        (card("AMD Instinct MI350P", "gfx950", 128), "mi350p-gfx950-128cu"),
        (card("AMD Radeon RX 6950 XT", "gfx1030", 40), "rx6950xt-gfx1030-80cu"),
        (card("AMD Radeon(TM) Graphics", "gfx1150", 6), "gfx1150-12cu"),
        (card("NVIDIA GH200 480GB", "sm_90", 132), "gh200480gb-sm_90-132cu"),
        (card("NVIDIA H100 PCIe", "sm_90", 114), "h100pcie-sm_90-114cu"),
        (card("../A: b", "gfx1399", 7), "ab-gfx1399-7cu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_card_is_told_apart_and_its_name_works_on_any_host(reported, name):
    identity = identify(reported, SHIPPED)
    assert identity.device.name == name
    assert identity.remark() is None
    elsewhere = SHIPPED.named(name)
    assert elsewhere.fits(reported.arch, reported.cus)
    assert elsewhere.wavefront_size == reported.wave_size
    assert elsewhere.peak_tflops == identity.device.peak_tflops


@pytest.mark.parametrize(
    ("reported", "names"),
    [
        (card(NAMELESS, "gfx950", 256, gib=287.98), ["mi355x", "mi350x"]),
        # An older runtime answers the chip id's number with another attribute.
        (card(NAMELESS, "gfx90a", 104, gib=64, chip=8), ["mi210", "mi250"]),
        (card(NAMELESS, "gfx942", 38, gib=192), ["mi300x-38cu", "mi325x-38cu", "mi300a-38cu"]),
        (card(NAMELESS, "gfx1100", 35, gib=48), ["w7800"]),
    ],
)
def test_a_card_that_nothing_tells_apart_matches_all_that_fit_and_says_so(reported, names):
    identity = identify(reported, SHIPPED)
    assert identity.names == names
    assert identity.taken_as(names[-1]).remark().endswith(f"it is taken as {names[-1]}")


def test_every_shipped_part_is_found_by_what_it_would_report():
    for part in SHIPPED.root.values():
        reported = card(NAMELESS, part.arch, part.num_wgps or part.num_cus, part.memory_gb or 0)
        assert part.name in identify(reported, SHIPPED).names


def test_a_partition_has_its_share_and_the_whole_last_level_cache():
    full = SHIPPED.named("mi300x")
    eighth = SHIPPED.named("MI300X-38CU")
    assert eighth.peak("fp16") == full.peak("fp16") / 8
    assert eighth.num_xcd == 1
    assert eighth.l2_cache_kb == 4096
    assert eighth.l3_cache_kb == full.l3_cache_kb == SHIPPED.named("gfx942-64cu").l3_cache_kb
    assert not any(map(SHIPPED.find, ["mi300x-228cu", "mi300x-19cu", "mi100-60cu", "x-1cu"]))


def test_a_recorded_profile_is_not_taken_for_another_card(workspace):
    first = identify(card("NVIDIA L40", "sm_89", 142, gib=45), SHIPPED).device
    record_detected(workspace.settings, first)
    catalog = Catalog.load(workspace.settings)
    assert catalog.named(first.name) == first
    assert identify(card("NVIDIA L40", "sm_89", 142, gib=45), catalog).device == first
    assert identify(card("NVIDIA RTX 6000", "sm_89", 142, gib=48), catalog).device != first


def test_a_users_own_profile_keeps_its_card_and_files_from_a_part_that_is_now_listed(workspace):
    configure(workspace, devices={"vega20": {"arch": "gfx906", "num_cus": 60}})
    catalog = Catalog.load(workspace.settings)
    assert identify(card("AMD Instinct MI60 / MI50", "gfx906", 60), catalog).device.name == "vega20"
    for arch, cus in (("gfx906", 60), ("gfx906", None), (None, 60)):
        assert catalog.assume(arch, cus, print).name == "vega20"


@pytest.mark.parametrize(
    ("cells", "flag", "name"),
    [
        ("AMD Instinct MI250X / MI250,104", None, "mi250"),
        ("AMD Instinct MI250X / MI250,104", "mi210", "mi210"),
        ("AMD Instinct MI250,110", None, "mi250x"),
        ("AMD Instinct MI250,110", "mi250x", "mi250x"),
        ("AMD Instinct MI300X,38", None, "mi300x-38cu"),
        ("AMD Radeon RX 7900 XT,42", "gfx1100-84cu", "gfx1100-84cu"),
    ],
)
def test_the_part_that_a_file_names(tmp_path, cells, flag, name):
    text = f"kernel,m,n,k,latency_ms,device,num_cus\na,8,8,8,1.5,{cells}\n"
    assert normalize(tmp_path, text, device=flag).rows["device"][0] == name


def test_a_hint_holds_no_figure_that_was_not_given():
    with pytest.raises(PipelineError) as refusal:
        SHIPPED.named("mi25")
    assert str(refusal.value).endswith("mi25: {arch: ARCH, num_cus: COUNT}")
    with pytest.raises(PipelineError, match="num_cus: COUNT"):
        SHIPPED.assume("gfx1150", None, print)


@pytest.mark.parametrize(("arch", "cus"), [("gfx1150", 6), ("gfx942", 38), ("sm_89", 128)])
def test_each_device_that_a_hint_names_fits_the_file(arch, cus):
    with pytest.raises(PipelineError) as refusal:
        SHIPPED.assume(arch, cus, print)
    names = re.findall(r"\w+-[0-9]+cu", str(refusal.value))
    assert names
    assert all(SHIPPED.named(name).fits(arch, cus) for name in names)


@pytest.mark.parametrize(
    ("name", "entry", "product"),
    [
        ("my_gpu", {"arch": "gfx1030", "num_cus": 36}, "AMD Radeon RX 6800 XT"),
        ("my_gpu", {"arch": "gfx1100", "num_cus": 84, "memory_gb": 20}, "Radeon RX 7900 XT"),
        ("rx_6800_xt", {"arch": "gfx1030", "num_cus": 72}, "AMD Radeon RX 6800 XT"),
        ("a100", {"arch": "sm_80", "num_cus": 108}, "NVIDIA A100-SXM4-40GB"),
    ],
)
def test_a_users_own_profile_is_not_captured_by_a_shipped_one(workspace, name, entry, product):
    configure(workspace, devices={name: entry})
    catalog = Catalog.load(workspace.settings)
    profile = catalog.named(name)
    assert profile.name == name
    assert profile.peak_tflops == {}
    assert identify(card(product, profile.arch, profile.num_cus, gib=20), catalog).device == profile
    timings(1).assign(device=product, arch=profile.arch, num_cus=profile.num_cus).to_csv(
        workspace.inbox / "a.csv", index=False
    )
    (outcome,) = ingest(workspace)
    assert [key.split(".")[-2] for key in outcome.valid_rows] == [name]


def test_a_part_that_is_listed_later_takes_only_later_drops(workspace):
    def add(name, seed):
        table = timings(1, seed).assign(device="Radeon W7950", arch="gfx1100", num_cus=48)
        table.to_csv(workspace.inbox / name, index=False)
        return {o.name: next(iter(o.valid_rows)).split(".")[-2] for o in ingest(workspace)}

    assert add("old.csv", 0) == {"old.csv": "rx7900xtx"}
    rarer = Device(name="w7950", arch="gfx1100", num_cus=96, assumed_last=True)
    record_detected(workspace.settings, rarer)
    assert add("new.csv", 1) == {"old.csv": "rx7900xtx", "new.csv": "w7950"}


def test_an_integrated_gpu_is_not_the_default(workspace, monkeypatch):
    cards = [card(NAMELESS, "gfx1036", 1), card("AMD Radeon RX 7900 XT", "gfx1100", 42)]
    monkeypatch.setattr(local_devices, "probe", lambda driver: cards if driver == "hip" else [])
    (chosen,) = choose_target(workspace, "triton", "gemm").cards(SHIPPED)
    assert chosen.device.arch == "gfx1100"
