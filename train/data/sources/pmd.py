"""Loads PMD (Cathis et al., doi:10.1145/3696843.3696849): one board at 2 kHz. Its workloads stand in for devices."""

import re
from dataclasses import replace
from pathlib import Path

from firmware_bridge.files import read_recording
from train.data import Dataset
from train.progress import track

NAME = re.compile(r"(s\d+)_(b|m|s|cc)_\d{4}_\d+\.csv")
CLASSES = {"b": "benign", "m": "meltdown", "s": "spectre", "cc": "covert_channel"}
RATE_HZ = 2000.0
WINDOW = 7500

# The held-out files are fixed, so that results stay comparable. They are even in class and workload.
VALIDATION = """
s0_b_11 s0_b_15 s0_cc_07 s0_m_07 s0_s_07 s1_b_00 s1_b_08 s1_cc_03 s1_m_03 s1_s_03 s2_b_01 s2_b_04 s2_cc_03 s2_m_03
s2_s_03 s3_b_03 s3_cc_02 s3_m_02 s3_s_02 s4_b_10 s4_b_15 s5_b_11 s5_b_12 s5_cc_00 s5_m_00 s5_s_00 s6_b_03 s6_b_08
s6_cc_05 s6_m_05 s6_s_05 s7_b_03 s7_b_13 s7_cc_00 s7_m_00 s7_s_00
"""
TEST = """
s0_b_04 s0_b_13 s0_cc_02 s0_m_02 s0_s_02 s1_b_06 s1_cc_00 s1_m_00 s1_s_00 s2_b_03 s2_b_15 s2_cc_00 s2_m_00 s2_s_00
s3_b_04 s3_b_12 s4_b_00 s4_b_01 s4_cc_07 s4_m_07 s4_s_07 s5_b_00 s5_b_05 s5_cc_03 s5_m_03 s5_s_03 s6_b_05 s6_cc_07
s6_m_07 s6_s_07 s7_b_05 s7_b_12 s7_cc_02 s7_m_02 s7_s_02
"""
HELD_OUT = tuple({"{}_{}_2024_{}.csv".format(*name.split("_")) for name in part.split()} for part in (VALIDATION, TEST))


def find(path: Path) -> list[Path]:
    """Return PMD's files in `path`, if any."""
    return sorted(file for file in (*path.glob("s*.csv"), *path.glob("data/s*.csv")) if NAME.fullmatch(file.name))


def load(files: list[Path]) -> Dataset:
    """Load the files, whose names give their workload and class."""
    recordings, workloads = [], []
    for file in track(files, "Reading PMD"):
        workload, kind = NAME.findall(file.name)[0]
        recordings.append(replace(read_recording(file, rate_hz=RATE_HZ), labels=((0, CLASSES[kind]),)))
        workloads.append((workload,))
    classes = tuple(name for name in CLASSES.values() if any(each.labels[0][1] == name for each in recordings))
    hostile = tuple(name for name in classes if name != "benign")
    data = Dataset("PMD", tuple(recordings), tuple(workloads), classes, hostile, WINDOW, converter_step=1.88)
    return replace(data, held_out=HELD_OUT)
