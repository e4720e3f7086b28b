"""Files as other programs write them. All values are made up."""

import gzip
import json
import math
import os
import tracemalloc
import zipfile

import numpy as np
import pytest

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files import read_recording, stream_recording, write_recording
from firmware_bridge.protocols.lines import LinesDecoder
from firmware_bridge.stream import Gap, replay, replay_pieces
from tests.firmware_bridge.helpers import samples
from tests.firmware_bridge.protocols.test_lines import BANNER, LINE_FORMS
from tests.support import SHARED

CASES = SHARED / "cases/files"
EXPECTED = json.loads((CASES / "expected.json").read_text()) if CASES.is_dir() else {}
WATTS = [4.25, 7.5, 3.125, 6.0] * 10
SECONDS = [*range(0, 150, 5), *range(900, 950, 5)]  # There is a hole before row 30.


def rows(template, header="", start="2024-03-05T23:59:00", scale=1):
    times = [(np.datetime64(start) + np.timedelta64(second * scale, "s")).item() for second in SECONDS]
    fields = [
        {"t": time, "s": second, "unix": 1_709_632_800 + second, "w": watts, "mw": round(watts * 1000)}
        | {"days": 45_356.25 + second / 86_400}
        for time, second, watts in zip(times, SECONDS, WATTS, strict=True)
    ]
    return header + "".join(template.format(**each) + "\n" for each in fields)


CLOCKS = {
    "Unix time, no header": rows("{unix} {w}"),
    "Unix milliseconds, no header": rows("{w},{unix}000"),
    "dates, no header": rows("{t:%Y-%m-%d %H:%M:%S},{w}"),
    "spaces, no header": rows("{t:%Y-%m-%d %H:%M:%S} {w}"),
    "spaces and tabs": rows("{unix}\t{w}").replace("\t", "  ", 3),
    "a comma and a tab": rows("{s},\t{w}", "Elapsed Time (Seconds), Active Power (Watt)\n"),
    "last_changed": rows("sensor.tv,{w},{t:%Y-%m-%dT%H:%M:%S}.000Z", "entity_id,state,last_changed\n"),
    "last_updated_ts": rows("{w},{unix}.5", "state,last_updated_ts\n"),
    "another language": rows("{t:%d.%m.%Y %H:%M:%S};{w}", "Zeitpunkt;Leistung\n"),
    "month first": rows("{t:%m/%d/%Y %I:%M:%S %p},{w}", "when,power\n"),
    "date and time apart": rows("{t:%Y-%m-%d},{t:%H:%M:%S},{w}", "Date,Time,Power\n"),
    "time of day": rows("{t:%H:%M:%S},{w}", "Time,Power\n"),
    "serial dates": rows("{days:.9f},{w}", "time,power\n"),
    "fractions": rows("{s}.25,{w}", "time,power\n"),
    "a constant date first": rows("2024-01-01T00:00:00Z,{t:%Y-%m-%dT%H:%M:%S}Z,{w}", "_start,_time,_value\n"),
    "a relay": rows("{unix},ON,{w}", "time,state,power\n"),
    "a relay in numbers": rows("{unix},1,{w}", "time,state,power\n"),
    "a relay called power": rows("{unix},ON,{w}", "time,POWER,load\n"),
    "a column called measurement": rows("{unix},{w}", "time,measurement\n"),
    "a scope's source": rows("{s},{w}", "Record Length,Analog:40\nSource,CH1\nSecond,Value\n"),
    "odd units": rows("{s},{mw},21,40", "t_s,Power,Temp,Hum\n,milliwatts,degC,pct\n"),
    "a row of units": rows("{s},{w}", "x-axis,1\nsecond,Watt\n"),
    "a repeated header": rows("{s},{w}", "t,P\ns,W\n").replace("\n50,", "\n\nt,P\ns,W\n50,"),
    "a note over two lines": rows("{unix},{w},", "time,power,note\n").replace("4.25,\n", '4.25,"one\ntwo"\n', 1),
    "quoted decimal commas": rows('{unix},"{w}",', "time,power,note\n").replace(".", ","),
    "tegrastats": rows("{t:%m-%d-%Y %H:%M:%S} RAM 1/8MB (lfb 2x4MB) CPU [9%@1190,off] POM_5V_IN {mw}/5200"),
    "ESPHome": rows(
        "\x1b[0;36m[{t:%H:%M:%S}][D][sensor:094]: 'TV Power': Sending state {w} W with 1 decimals of accuracy\x1b[0m\n"
        "[{t:%H:%M:%S}][D][sensor:094]: 'TV Total Power': Sending state 1.5 kWh with 3 decimals of accuracy",
        "[10:00:00][C][wifi:443]:   Signal strength: -60 dB\n" * 200,
    ),
    "newer ESPHome": rows("[{t:%H:%M:%S}.120][D][sensor:129]: 'Load' >> {w} W"),
    "older Zigbee2MQTT": rows(
        "Zigbee2MQTT:info  {t:%Y-%m-%d %H:%M:%S}: MQTT publish: topic 'zigbee2mqtt/TV plug', "
        'payload \'{{"linkquality":9,"power":{w},"state":"ON","voltage":231}}\''
    ),
    "mosquitto_sub": rows("{unix} shellies/tv/relay/0/power {w}\n{unix} shellies/tv/relay/0/energy 77"),
    "Shelly": rows('{t:%Y-%m-%dT%H:%M:%S}+0100 tv/status/switch:0 {{"apower":{w},"aenergy":{{"minute_ts":{unix}}}}}'),
    "a printed dictionary": rows("{{'on': True, 'local_time': '{t}', 'power_mw': {mw}}}"),
    "Python's logging": rows("{t},250 INFO power: {w} W"),
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_each_kind_gives_its_values_its_rate_and_its_hole(read, kind):
    recording = read(CLOCKS[kind])
    assert (recording.samples.tolist(), recording.rate_hz, recording.gaps) == (WATTS, 0.2, (30,))
    assert not recording.labels


@pytest.mark.parametrize(("header", "line", "settings", "value", "unit"), LINE_FORMS)
def test_lines_that_work_live_work_from_a_file(read, header, line, settings, value, unit):
    for banner in b"", BANNER:
        recording = read(banner + (header + (line + "\n") * 40).encode(), **settings)
        assert (recording.samples.tolist(), recording.unit) == (pytest.approx([value] * 40), unit)


def test_a_saved_stream_keeps_its_announcements(read):
    text = "2000\n2100\n# powerrt rate_hz=50 unit=mW\n2200\n# powerrt gap\n2300\n"
    recording = read(text)
    assert (recording.rate_hz, recording.unit, recording.gaps) == (50, "W", (3,))
    assert recording.samples.tolist() == pytest.approx([2, 2.1, 2.2, 2.3])
    assert recording.samples[2:].tolist() == samples(LinesDecoder().feed(text.encode()))[2:].tolist()


def test_stamps_without_seconds(read):
    once = read(rows("{t:%Y-%m-%d %H:%M},{w}", scale=12))
    assert (once.rate_hz, once.gaps) == (pytest.approx(1 / 60, rel=1e-3), (30,))
    seconds = [*range(40, 400), *range(1000, 1300)]
    shared = read("time,power\n" + "".join(f"3/5/2024 10:{second // 60:02},1\n" for second in seconds))
    assert (shared.rate_hz, shared.gaps) == (1, (360,))


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%b %d %Y"])
def test_a_hole_of_whole_days_is_found_in_local_dates(read, form):
    times = [(np.datetime64("2024-03-04T10:00:00") + second + 172_800 * (second > 19)).item() for second in range(40)]
    assert read("".join(f"{time:{form} %H:%M:%S};1.5\n" for time in times)).gaps == (20,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "mac-roman"])
@pytest.mark.parametrize("count", [2, 9000])
def test_encodings_and_gzip(read, encoding, count):
    data = ("Time (ms),Current (µA)\r\n" + "".join(f"{row},250 µA\r\n" for row in range(count))).encode(encoding)
    for recording in read(data), read(gzip.compress(data), "trace.csv.gz"):
        assert (recording.rate_hz, recording.unit, len(recording.samples)) == (1000, "A", count)
        assert recording.samples == pytest.approx(25e-5)


@pytest.mark.parametrize("first", ["n/a", "unavailable", "", "---", "no reading"])
def test_a_first_row_with_no_value_is_data(read, first):
    for header, options in ("at,power_W,label\n", {}), ("", {"label_column": "3"}):
        recording = read(rows("{t},{w},idle", header).replace("4.25", first, 1), **options)
        assert recording.samples.tolist() == pytest.approx([math.nan, *WATTS[1:]], nan_ok=True)
        assert (recording.rate_hz, recording.labels) == (0.2, ((0, "idle"),))


def test_the_label_is_the_best_named_column_or_the_one_that_is_stated(read):
    text = "power,State,Label,group\n1,idle,benign,7\n2,charging,benign,7\n3,idle,attack,8\n"
    assert read(text).labels == ((0, "benign"), (2, "attack"))
    assert read(text, label_column="group").labels == ((0, "7"), (2, "8"))
    assert read(text.replace("Label", "x")).labels == ((0, "idle"), (1, "charging"), (2, "idle"))


def test_a_stated_time_column_is_used(read):
    text = rows("{s}000,{w},{s}", "tick_ms,power,row\n")
    assert (read(text).rate_hz, read(text, time_column="tick").rate_hz) == (None, 0.2)
    assert read(text, time_column="row", rate_hz=1).gaps == (30,)


JOINED = {
    "entity_id=a": rows("a,{w},{t}", "entity_id,state,last_changed\n") + rows("b,231,{t}"),
    "what=watts": rows("{unix},watts,{w}\n{unix},volts,231", "time,what,value\n"),
    "kind=watts": rows("{unix},watts,{w}", "time,kind,value\n") + rows("{unix},volts,231"),
    "outlet=1": rows("{unix},1,{w}\n{unix},2,231", "time,outlet,power\n"),
    "unit=W": rows("{unix},{w},W\n{unix},231,V", "time,value,unit\n"),
    "id=0": rows('{{"ts":{unix},"id":0,"apower":{w}}}\n{{"ts":{unix},"id":1,"apower":231}}'),
    "topic=z/tv": rows('{t} z/tv {{"power":{w}}}\n{t} z/kettle {{"power":231}}'),
}


@pytest.mark.parametrize("where", JOINED)
def test_two_series_are_refused_with_the_option_that_reads_one(read, where):
    with pytest.raises(UserError, match=f"several series.*--where {where}$"):
        read(JOINED[where])
    recording = read(JOINED[where], where=[where])
    assert (recording.samples.tolist(), recording.rate_hz, recording.gaps) == (WATTS, 0.2, (30,))


MONSOON = "Time(ms),Main(mA),\n" + "".join(f"{row // 5 / 1000},12.5,\n" for row in range(100))


@pytest.mark.parametrize(
    ("content", "words", "remedy", "rate_hz", "first"),
    [
        (MONSOON, "--rate 5000", {"rate_hz": 5000}, 5000, 0.0125),
        ('"t (s)","I (?A)"\n"0","250"\n"1","250"\n', "--unit uA", {"unit": "uA"}, 1, 25e-5),
        ("t (s),I\n0,250 ?A\n1,250 ?A\n", "--unit uA", {"unit": "uA"}, 1, 25e-5),
        (
            'x {"ENERGY":{"Power":[1,2],"ApparentPower":[3,4]}}\n' * 2,
            "'ENERGY.Power.2'",
            {"column": "Power.2"},
            None,
            2,
        ),
    ],
)
def test_a_doubtful_file_is_refused_with_the_option_that_reads_it(read, content, words, remedy, rate_hz, first):
    with pytest.raises(UserError, match=words):
        read(content)
    assert (read(content, **remedy).rate_hz, read(content, **remedy).samples[0]) == (rate_hz, pytest.approx(first))


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"PK\x03\x04sheet", {"name": "trace.xlsx"}, "workbook.*CSV"),
        (b"\xd0\xcf\x11\xe0sheet", {"name": "trace.xls"}, "workbook.*CSV"),
        (gzip.compress(b"1\n" * 99, mtime=0)[:-9], {"name": "trace.csv.gz"}, "not a whole gzip"),
        ('[\n {"power": 1}\n]\n', {}, "one JSON document"),
        ("t,power\n0,1\n1,1\nt,volts\n0,231\n", {}, "another table"),
        ("entity_id,state,last_changed\n" + 9 * rows("a,on,{t}") + "b,1,\n", {}, "several series"),
        ("t,Wh\n0,231\n", {"unit": "W"}, "is an energy"),
        ("t,voltage\n0,231\n", {"unit": "W"}, "is a voltage"),
        ("t,power\n0,1\n", {"time_column": "at"}, "--time-column from 't', 'power'"),
        ("t,power\n0,1\n", {"label_column": "y"}, "--label-column from"),
        ("t,power\n0,1\n", {"where": ["room=a"]}, "--where from"),
        ("room,power\na,1\nb,2\n", {"where": ["room=c"]}, "--where one of 'a', 'b'"),
        ("room,power\na,1\nb,2\n", {"time_column": "room"}, "is no time"),
        ("1\n2\n", {"hold": 5}, "--hold needs times"),
    ],
)
def test_a_refusal_names_the_cause(read, content, options, words):
    with pytest.raises(UserError, match=rf"trace\..*{words}"):
        read(content, **options)


@pytest.mark.parametrize("options", [{"where": ["a"]}, {"where": ["a=1", "a=2"]}, {"hold": -1}, {"hold": math.nan}])
def test_a_wrong_option_is_refused(read, options):
    with pytest.raises(UserError, match=f"--{next(iter(options))} is"):
        read("1\n", **options)


@pytest.mark.parametrize("seed", range(8))
def test_the_size_of_blocks_and_pieces_changes_nothing(read, tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    steps = random.choice([1, 2, 9, 400], 3000) if seed % 2 else np.where(random.random(3000) < 0.01, 50, 1)
    values = np.where(random.random(3000) < 0.02, "n/a", random.integers(9, size=3000).astype(str))
    labels = np.cumsum(random.random(3000) < 0.01) % 3
    text = "t_s,power,label\n" + "".join(map("{},{},{}\n".format, np.cumsum(steps), values, labels))
    whole = read(text)
    monkeypatch.setattr("firmware_bridge.files.text.blocks.BLOCK_CHARACTERS", int(random.integers(2000, 3000)))
    monkeypatch.setattr("firmware_bridge.files.text.timing.PIECE_SAMPLES", int(random.integers(200, 900)))
    cut = read(text)
    assert np.array_equal(cut.samples, whole.samples, equal_nan=True)
    assert (cut.rate_hz, cut.gaps, cut.labels) == (whole.rate_hz, whole.gaps, whole.labels)
    _, length, pieces = stream_recording(tmp_path / "trace.csv", Settings())
    assert (length, _played(replay_pieces(pieces, 1))) == (len(whole.samples), _played(replay(whole, 1)))


@pytest.mark.parametrize("stray", ["device,t_s,power", "# a,1,note", "total,9,9", ",,", '"device","t_s","power"'])
def test_a_stray_row_is_left_out_among_rows_that_start_with_a_word(read, stray):
    rows = [f"camera,{second},{second % 7}" for second in range(2000)]
    recording = read("\n".join(["device,t_s,power", *rows[:1500], stray, *rows[1500:], ""]))
    assert recording.samples.tolist() == [second % 7 for second in range(2000)]
    assert (recording.rate_hz, recording.gaps) == (1, ())


def test_a_replay_plays_the_text_that_was_checked_even_if_the_file_then_changes(tmp_path):
    (path := tmp_path / "log.csv").write_text("t_s,power\n" + "".join(map("{},1\n".format, range(50_000))))
    _, length, pieces = stream_recording(path, Settings())
    path.write_text("rotated\n")
    assert length == sum(piece.samples.sum() for piece in pieces) == 50_000


def _played(batches):
    return [each for (item,) in batches for each in (["gap"] if isinstance(item, Gap) else map(str, item.samples))]


@pytest.mark.parametrize("suffix", [".pwr", ".npy", ".ppk2", ".csv"])
def test_a_longer_replay_takes_no_more_memory(tmp_path, monkeypatch, suffix):
    for module in "pwr", "npy", "ppk2", "text.timing":
        monkeypatch.setattr(f"firmware_bridge.files.{module}.PIECE_SAMPLES", 4096)
    monkeypatch.setattr("firmware_bridge.files.pwr.MAX_RECORD_SAMPLES", 1000)
    monkeypatch.setattr("firmware_bridge.files.text.blocks.BLOCK_CHARACTERS", 1 << 14)

    def peak(count):
        path, ones = tmp_path / f"{count}{suffix}", np.ones(count, np.float32)
        write_recording(Recording("", ones, 1000, "W"), tmp_path, str(count))
        np.save(path.with_suffix(".npy"), ones)
        path.with_suffix(".csv").write_text("t_ms,power\n" + "".join(map("{},1\n".format, range(count))))
        with zipfile.ZipFile(path.with_suffix(".ppk2"), "w") as archive:
            archive.writestr("metadata.json", '{"metadata":{"samplesPerSecond":1000}}')
            archive.writestr("session.raw", bytes(6 * count))
        tracemalloc.start()
        played = sum(len(item.samples) for (item,) in replay_pieces(stream_recording(path, Settings())[2], 1000))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert played == count
        return most

    assert peak(30_000) + 200_000 > peak(150_000)  # Holding the samples would take 480,000 bytes more.


@pytest.mark.skipif(not EXPECTED, reason="needs the cases in ../shared")
@pytest.mark.parametrize("name", EXPECTED)
def test_layouts_from_public_reports(name):
    case = EXPECTED[name]
    remedies = {"pymonsoon.csv": {"rate_hz": 5000}, "ps_ascii.csv": {"unit": "uA"}}
    remedies["influx2_two_fields.csv"] = {"where": ["_field=power"]}
    recording = read_recording(CASES / name, **case["options"], **remedies.get(name, {}))
    # That case lists its first rows, which lie 6 ms apart. These are the values at its first three seconds.
    first = [9.4, 6.0, 8.5] if name == "on_change_plug.csv" else np.array(case["first"], float)
    assert recording.samples[:3] == pytest.approx(first, rel=1e-5, nan_ok=True)
    assert (recording.rate_hz, recording.unit) == (pytest.approx(case["rate_hz"], rel=1e-3), case["unit"])
    found = {
        "samples": len(recording.samples),
        "gaps": list(recording.gaps),
        "nan": np.flatnonzero(np.isnan(recording.samples)).tolist(),
        "labels": list(dict.fromkeys(label for _, label in recording.labels)),
    }
    assert found == {key: case.get(key, value) for key, value in found.items()}


def written(tmp_path, header, rows):
    (path := tmp_path / "file.csv").write_text("".join(f"{line}\n" for line in (*filter(None, [header]), *rows)))
    return path


def test_a_long_table_says_in_a_column_what_its_values_are(tmp_path):
    def field(name, **options):
        rows = (f"2025-01-01T10:00:{second:02}Z,5000,{name}" for second in range(30))
        return read_recording(written(tmp_path, "_time,_value,_field", rows), **options)

    assert (field("power_mW").unit, field("power_mW").samples[0]) == ("W", 5)
    for name, cause in ("power_mW", "are in mW"), ("voltage", "is a voltage"), ("energy", "is an energy"):
        with pytest.raises(UserError, match=cause):
            field(name, unit="W")


def test_rows_whose_stamps_have_no_seconds_are_all_held(tmp_path):
    rows = (f"03/04/2025 10:{minute:02},{watts}" for minute in range(5) for watts in range(5, 17))
    samples = read_recording(written(tmp_path, "last_changed,power_W", rows), hold=600).samples
    assert samples[:60].tolist() == np.arange(5, 17).repeat(5).tolist()


def test_numbered_outlets_are_not_joined(tmp_path):
    rows = (f"{second}.0,{1 + second % 2},{5 + 55 * (second % 2)}" for second in range(40))
    with pytest.raises(UserError, match="--where outlet=1"):
        read_recording(written(tmp_path, "time_s,outlet,power_W", rows))


def test_the_clocks_of_a_stopwatch_and_of_influxdbs_lines(tmp_path):
    seconds = [*range(100), *range(200, 300)]
    tables = {
        "Elapsed time,power_W": (f"{second // 60:02}:{second % 60:02},4.5" for second in seconds),
        "": (f"plug,room=hall power=4.5,volts=231.0 {1_700_000_000 + second}000000000" for second in seconds),
    }
    for header, rows in tables.items():
        recording = read_recording(written(tmp_path, header, rows))
        assert (recording.rate_hz, recording.gaps, recording.samples[0]) == (1, (100,), 4.5)


def test_a_pipe_is_refused_since_its_start_would_be_lost(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with pytest.raises(UserError, match="is a pipe"):
        read_recording(pipe)
