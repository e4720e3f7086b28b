"""The results that the paper (Sensors 2025, 25(24), 7553) reports on CHASE'19, to show beside ours."""

from train.models import PAPER_MODELS


def _by_model(*values: float) -> dict[str, float]:
    return dict(zip(PAPER_MODELS, values, strict=True))


# Best-seed test accuracy in percent: Tables 2, 7 and 9. Table 2 omits the forest, which comes from section 4.3.1.
ACCURACY = {
    ("single", "router"): _by_model(99.03, 27.05, 96.36, 99.09, 98.86, 95.15, 99.39, 96.52),
    ("single", "camera"): _by_model(98.81, 27.05, 93.94, 95.53, 95.83, 93.33, 96.36, 91.97),
    ("single", "voice_assistant"): _by_model(99.43, 40.74, 92.42, 88.71, 86.36, 91.74, 97.12, 86.67),
    ("cross", None): _by_model(99.58, 79.07, 94.60, 94.42, 93.16, 94.12, 94.02, 93.36),
    ("lodo", "voice_assistant"): _by_model(62.95, 75.00, 74.91, 78.52, 77.84, 88.24, 89.85, 89.09),
}

# Table 8, on an RTX 3080.
WINDOWS_PER_S = _by_model(59_566, 1_413, 118_688, 107_023, 53_898, 121_345, 60_338, 166_726)

# F1 of service, reboot, idle and botnet on the router: Tables 4, 5 and 6.
ROUTER_F1 = {"cnn": (0.9322, 1, 0.9985, 0.9233), "lstm": (0.98, 1, 1, 0.98), "transformer": (0.97, 1, 1, 0.97)}

OWN_PROTOCOL = (
    "A window that several devices share is on one side of a split only. The paper seems to repeat them.",
    "Columns are split in blocks, as they may be in time order. The paper seems to shuffle them.",
    "The SVM's features are standardised. The paper's 27% suggests that its own were not.",
    "All models use one 70/15/15 split. The paper uses 80/20 for the classical ones.",
    "The best seed is chosen on validation data. The paper seems to choose it on test data.",
)
EVERY_PROTOCOL = (
    "The camera's and the voice assistant's sets are built by analogy with the router's; no recipe is published.",
    "Each network keeps the epoch with the best validation accuracy.",
    "Times are for one CPU thread, from raw windows. The paper's are for an RTX 3080.",
)
