"""Knows the MQTT topics of common plugs, and how they say that a plug is unavailable. Ports and logs share it."""

import re

UNAVAILABLE = "unavailable"  # This is Home Assistant's word, and stands for all the others.
OFFLINE = re.compile(r'"?(offline|false|unavailable|unknown)"?|\{\s*"state"\s*:\s*"offline"\s*\}', re.IGNORECASE)

TASMOTA = re.compile(r"(.*)/SENSOR")
# Each pattern is of a topic with readings that come on change, and gives the topics of its last will.
ON_CHANGE = {
    r"(shellies/[^/]+)/.*": (r"\1/online",),
    r"(.+)/(?:status/\w+:\d+|events/rpc)": (r"\1/online",),  # later Shellys
    r"(.+)/sensor/[^/]+/state": (r"\1/status",),  # ESPHome, and Home Assistant's statestream
    r"(zigbee2mqtt[^/]*)/.+": (r"\g<0>/availability", r"\1/bridge/state"),
}


def reports_on_change(topic: str) -> bool | None:
    """Tell whether a plug publishes on `topic` when its reading changes, or steadily. None means unknown."""
    if any(re.fullmatch(pattern, topic) for pattern in ON_CHANGE):
        return True
    return False if TASMOTA.fullmatch(topic) else None


def availability_topics(topic: str) -> list[str]:
    """Return the topics that say when the plug behind `topic` has gone offline."""
    if match := TASMOTA.fullmatch(topic):
        return [f"{match[1]}/LWT"]
    for pattern, templates in ON_CHANGE.items():
        if match := re.fullmatch(pattern, topic):
            return [match.expand(template) for template in templates]
    return [f"{topic}/availability", f"{topic.partition('/')[0]}/bridge/state"]  # Zigbee2MQTT's base can be renamed.
