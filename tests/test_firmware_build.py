"""What holds of the firmware's source and build, without running it."""

import pytest
from harness.firmware import FIRMWARE
from harness.tools import ROOT


def test_the_module_stays_under_2500_lines():
    files = [
        ROOT.glob(f"smm-firmware/{part}/**/*.[ch]") for part in ("module", "coreboot", "boards")
    ]
    assert 1000 < sum(path.read_text().count("\n") for part in files for path in part) < 2500


def test_the_module_links_for_a_real_sgx_board():
    built = FIRMWARE / "coreboot/build"
    if not (built / "glkrvp").exists():
        pytest.skip("run: make firmware-tests")
    assert "CONFIG_SOC_INTEL_COMMON_BLOCK_SGX_ENABLE=y" in (built / "glkrvp.config").read_text()
    ramstage = (built / "glkrvp/cbfs/fallback/ramstage.debug").read_bytes()
    assert b"tunic-smm-v1" in ramstage and b"Tunic: SMRAM" in ramstage
