"""Complex spectra over the protocol."""

import numpy as np
import pytest
from tests.support.daemon import Daemon, assert_same_alarms, find_nearby_alarms, read_lane

import sapper
from sapper_daemon.ingest.spectra import SpectrumConverter
from sapper_protocol import Sender
from sapper_protocol.codec import Malformed
from sapper_protocol.inbound import OpenSpectra, Scans


def test_spectra_give_the_alarms_of_the_traces_even_if_ingest_restarts(tmp_path, clean):
    geometry = read_lane().geometry
    frequency_ghz = np.fft.rfftfreq(geometry.samples, geometry.sample_interval_ns)
    in_band = (frequency_ghz > 0) & (frequency_ghz < 4)
    spectra = np.fft.rfft(read_lane().scans[:])[..., in_band].astype(np.complex64)
    shape = {
        "frequency_ghz": frequency_ghz[in_band].tolist(),
        "scan_spacing_m": geometry.scan_spacing_m,
        "channel_across_m": geometry.channel_across_m,
    }
    with Daemon(tmp_path, settings="learn = false") as daemon:
        with Sender(shape, np.complex64, "replay", address=daemon.address, timeout_s=60) as sender:
            daemon.send_until(sender, spectra, 300)
            daemon.kill_child("ingest")
            sender.send(spectra[300:])
        alarms = daemon.read_record(sender.lane).alarms
    assert np.mean([bool(find_nearby_alarms(a, alarms, 0.15)) for a in clean.alarms]) >= 0.95
    capture = sapper.read(daemon.state_dir / "captures" / sender.lane)
    assert_same_alarms(alarms, sapper.detect(capture).alarms)


def test_spectra_must_match_their_lane():
    converter = SpectrumConverter()
    message = Scans(lane="a", first=0, scans=np.zeros((1, 1, 63), np.complex64))
    assert converter.convert_message(message).code == "not_open"
    shape = {"frequency_ghz": np.linspace(0.2, 3, 64).tolist(), "scan_spacing_m": 0.05}
    geometry = shape | {"channel_across_m": [0]}
    converter.convert_message(
        OpenSpectra(lane="a", source="live", geometry=geometry, dtype="complex64")
    )
    with pytest.raises(Malformed, match=r"must have shape \(1, 64\)"):
        converter.convert_message(message)
