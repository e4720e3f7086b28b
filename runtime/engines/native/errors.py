"""The two ways in which a graph is refused."""


class UnsupportedGraph(Exception):
    """The graph may be sound, but it needs something that this engine lacks. The message names that thing."""


def require(condition: object, fault: str) -> None:
    """Raise `ValueError`, which marks the graph as damaged, unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def support(condition: object, feature: str) -> None:
    """Raise `UnsupportedGraph` for `feature` unless `condition` holds."""
    if not condition:
        raise UnsupportedGraph(feature)
