import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sapper_protocol import inbound, outbound
from sapper_protocol.codec import Decoder, Malformed, encode
from sapper_protocol.fields import MAX_MESSAGE_BYTES, VERSION, SampleType, SpectrumType
from sapper_workers import records

SPECIFICATION = (Path(__file__).parents[2] / "protocol" / "README.md").read_text()
ALL_MESSAGE_TYPES = (
    inbound.FromSender | inbound.OpenSpectra | inbound.Background
    | inbound.Query | inbound.Command
    | outbound.Reply | outbound.Receipt | outbound.Picture | outbound.Fault
)  # fmt: skip
decode = Decoder(ALL_MESSAGE_TYPES, max_items=10_000)


def decode_hex_data(fields):
    return fields | {"data": bytes.fromhex(fields["data"])} if "data" in fields else fields


EXAMPLES = [
    json.loads(text, object_hook=decode_hex_data)
    for block in re.findall(r"```json\n(.*?)```", SPECIFICATION, re.S)
    for text in re.split(r"\n(?=\{)", block)
]


def test_the_specification_shows_every_message_and_names_every_field():
    assert f"version {VERSION}" in SPECIFICATION.splitlines()[0]
    shown_types = {example.get("extension", example["type"]) for example in EXAMPLES}
    for kind in get_args(ALL_MESSAGE_TYPES):
        assert kind.model_fields["type"].default in shown_types
        for name in kind.model_fields:
            assert re.search(f'[`"]{name}[`"]', SPECIFICATION), (kind, name)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["type"])
def test_each_example_survives_decoding_and_encoding(example):
    again = msgpack.unpackb(encode(decode(msgpack.packb(example))))
    assert {name: again[name] for name in example} == example


def test_the_example_frames_are_the_bytes_that_we_send():
    frames = re.findall(r"```hex\n(.*?)```", SPECIFICATION, re.S)
    assert frames
    for text in frames:
        frame = bytes.fromhex(re.sub(r"#.*", "", text))
        assert encode(decode(frame)) == frame


@pytest.mark.parametrize("name", get_args(SampleType) + get_args(SpectrumType))
@pytest.mark.parametrize("order", "<>")
def test_arrays_keep_their_values(name, order):
    scans = np.arange(48).reshape(2, 3, 8).astype(np.dtype(name).newbyteorder(order))[..., ::2]
    back = decode(encode(inbound.Scans(lane="a", first=0, scans=scans))).scans
    assert back.dtype == name and (back == scans).all()


def build_scans_frame(**changes):
    array = {"dtype": "int16", "shape": [1, 1, 2], "data": b"abcd"}
    return msgpack.packb(
        {"v": 1, "type": "scans", "lane": "a", "first": 0, "scans": array} | changes
    )


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (b"", "not msgpack"),
        (build_scans_frame() + b"\0", "not msgpack"),
        (msgpack.packb([1]), "a msgpack map"),
        (build_scans_frame(v=2), "protocol version 2"),
        (build_scans_frame(type="dance"), "'dance'"),
        (build_scans_frame(lane="../up"), "lane"),
        (build_scans_frame(first=-1), "first"),
        (build_scans_frame(colour=1), "colour"),
        (
            build_scans_frame(scans={"dtype": "object", "shape": [1, 1, 1], "data": bytes(8)}),
            "dtype must",
        ),
        (
            build_scans_frame(scans={"dtype": "int8", "shape": [9, 9, 9], "data": b"a"}),
            "1 bytes are not",
        ),
        (
            build_scans_frame(odometer_m={"dtype": "float16", "shape": [1], "data": b"\0\x7e"}),
            "finite",
        ),
        (bytes(MAX_MESSAGE_BYTES + 1), "the limit"),
        (b"\x91" * 5000, "not msgpack"),
        (msgpack.packb([[[]] * 1000] * 1000), "too many values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_refused_with_its_reason(frame, expected):
    with pytest.raises(Malformed, match=expected):
        decode(frame)


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)
    | st.integers(-(2**63), 2**64 - 1) | st.builds(msgpack.ExtType, st.just(3), st.just(b"")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=5,
)  # fmt: skip


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(EXAMPLES), st.data())
def test_damage_gives_a_message_or_one_line(example, data):
    target = example = msgpack.unpackb(msgpack.packb(example))
    name = data.draw(st.sampled_from(sorted(target)))
    while isinstance(target[name], dict) and target[name] and data.draw(st.booleans()):
        target = target[name]
        name = data.draw(st.sampled_from(sorted(target)))
    if data.draw(st.booleans()):
        target[name] = data.draw(VALUES)
        frame = msgpack.packb(example)
    else:
        frame = msgpack.packb(example)
        at = data.draw(st.integers(0, len(frame)))
        frame = frame[:at] + data.draw(st.binary(max_size=3)) + frame[at + 1 :]
    try:
        assert encode(decode(frame))
    except Malformed as error:
        assert 0 < len(str(error)) < 400 and "\n" not in str(error)
        assert encode(outbound.Refusal(code="malformed", reason=str(error)))


def test_messages_carry_all_that_the_detector_knows():
    for kind in ("Alarm", "Stretch", "Evidence"):
        known = {field.name for field in fields(getattr(records, kind))} - {"candidate"}
        assert known <= getattr(outbound, kind).model_fields.keys()


def test_the_client_imports_no_other_sapper_package():
    code = "import sys, sapper_protocol; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name.startswith(("sapper", "numba"))} == {"sapper_protocol"}


# What the first release's client accepts. It ignores unknown fields, and raises on anything else.
RELEASED_VALUES = {
    "lane": {"state": {"open", "closed"}},
    "alarm": {"kind": {"mine", "anomaly", "wire"}},
    "coverage": {},
    "acknowledgement": {},
    "dig": {"verdict": {"mine", "false_alarm", "missed"}},
    "withdrawal": {},
    "model": {},
    "learning": {"outcome": {"learned", "unchanged", "refused"}},
}


def list_event_variants():
    """Every example event, with each value of each enum field."""
    for example in EXAMPLES:
        if isinstance(event := decode(msgpack.packb(example)), outbound.Numbered):
            for name, field in type(event).model_fields.items():
                if get_origin(field.annotation) is Literal:
                    for value in get_args(field.annotation):
                        yield event.model_copy(update={name: value})
            if isinstance(event, outbound.FaultChange):
                yield event.model_copy(update={"lane": None, "source": None})


def test_events_use_only_the_types_and_values_of_the_first_release():
    events = list(list_event_variants())
    assert {type(event) for event in events} == set(get_args(outbound.Event))
    page = outbound.History(session="a", after=0, through=0, last_seq=0, events=events)
    assert decode(encode(page)) == page
    assert [decode(encode(event)) for event in events] == events
    live = [msgpack.unpackb(encode(event)) for event in events]
    for fields_by_name in live + msgpack.unpackb(encode(page))["events"]:
        for name, values in RELEASED_VALUES[fields_by_name["type"]].items():
            assert fields_by_name[name] in values
        if fields_by_name["type"] == "coverage":
            assert isinstance(fields_by_name["lane"], str) and "stretches" in fields_by_name


def test_an_unknown_extension_is_an_empty_coverage_event():
    example = next(example for example in EXAMPLES if "extension" in example)
    event = decode(msgpack.packb(example | {"extension": "from_a_later_release"}))
    assert (event.type, event.stretches, event.seq) == ("coverage", [], example["seq"])
